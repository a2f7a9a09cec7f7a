#include "engine/passes/passes.h"

#include "engine/passes/rewriter.h"

namespace tessera {

Graph Compile(Graph graph, const CompileOptions& options, const ConvFilter& unrounded) {
  RemoveDeadNodes(graph);
  if (options.optimize) {
    DropDeadRows(graph);
    FoldEpilogues(graph);
    MergeLinears(graph);
  }
  if (options.precision == Precision::kInt8) {
    QuantizeGraph(graph, options.optimize ? unrounded : nullptr);
    if (options.optimize) FoldQuantization(graph);
  }
  return graph;
}

void RemoveDeadNodes(Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const Operand& output : graph.outputs) live[output.node] = true;
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    if (std::holds_alternative<KvWriteOp>(graph.nodes[id].op)) live[id] = true;
    if (!live[id]) continue;
    for (const Operand& input : graph.nodes[id].inputs) live[input.node] = true;
  }

  std::vector<NodeId> order;
  for (const bool inputs : {true, false}) {
    for (size_t id = 0; id < live.size(); ++id) {
      if (live[id] && std::holds_alternative<InputOp>(graph.nodes[id].op) == inputs) {
        order.push_back(static_cast<NodeId>(id));
      }
    }
  }
  Rewriter rewriter(graph);
  for (const NodeId id : order) rewriter.Replace(id, rewriter.Emit(rewriter.Take(id)));
  rewriter.Finish();
}

}  // namespace tessera
