#include <algorithm>
#include <utility>

#include "engine/base/overloaded.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"

namespace tessera {
namespace {

// How many leading operands give row r of the result from their own row r alone.
size_t RowWiseOperands(const Node& node) {
  const size_t all = node.inputs.size();
  return std::visit(
      Overloaded{[&](const LinearOp&) { return all; }, [&](const AffineOp&) { return all; },
                 [&](const UnaryOp&) { return all; }, [&](const BinaryOp&) { return all; },
                 [&](const RopeOp&) { return all; },
                 [&](const NormOp& op) { return op.span == Span::kRow ? all : 0; },
                 [&](const SoftmaxOp& op) { return op.span == Span::kRow ? all : 0; },
                 [&](const ConcatOp& op) { return op.axis == ConcatOp::Axis::kChannels ? all : 0; },
                 // A query's position comes from its row, so it can move only if that is unused.
                 [](const AttentionOp& op) -> size_t {
                   return !op.causal && op.relative_bias.empty() ? 1 : 0;
                 },
                 [](const auto&) -> size_t { return 0; }},
      node.op);
}

// Whether the node picks a few rows: one per item, or those that the caller asks for.
bool PicksFewRows(const Graph& graph, const Node& node) {
  if (!std::holds_alternative<GatherOp>(node.op)) return false;
  if (node.layout == graph.Producer(node.inputs[0]).layout) return false;
  return std::get<InputOp>(graph.Producer(node.inputs[1]).op).index >= 0 ||
         graph.layouts[node.layout] == Layout(FixedLayout{{1, 1}});
}

// The row-wise nodes whose results reach the outputs only through `gather`.
std::vector<bool> FindNarrowable(const Graph& graph, NodeId gather) {
  std::vector<int> other_uses = CountUses(graph);
  --other_uses[graph.nodes[gather].inputs[0].node];
  std::vector<bool> narrowable(graph.nodes.size());
  for (NodeId id = gather - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    const size_t row_wise = other_uses[id] == 0 ? RowWiseOperands(node) : 0;
    narrowable[id] = row_wise > 0;
    for (size_t i = 0; i < row_wise; ++i) --other_uses[node.inputs[i].node];
  }
  return narrowable;
}

// Returns whether the gather could move.
bool MoveUp(Graph& graph, NodeId gather_id) {
  const std::vector<bool> narrowable = FindNarrowable(graph, gather_id);
  // Its indices are an input, which comes first and so keeps its number.
  const Node gather = graph.nodes[gather_id];
  if (!narrowable[gather.inputs[0].node]) return false;

  Rewriter rewriter(graph);
  std::vector<std::pair<Operand, Operand>> gathered;
  const auto narrow = [&](Operand wide) {
    if (graph.Producer(wide).layout == gather.layout) return wide;
    const auto found = std::ranges::find(gathered, wide, &std::pair<Operand, Operand>::first);
    if (found != gathered.end()) return found->second;
    Node copy = gather;
    copy.inputs[0] = wide;
    copy.channels = wide.channels;
    return gathered.emplace_back(wide, rewriter.Emit(std::move(copy))).second;
  };
  for (NodeId id = 0; id < rewriter.old_count(); ++id) {
    Node node = rewriter.Take(id);
    if (narrowable[id]) {
      for (size_t i = 0; i < RowWiseOperands(node); ++i) node.inputs[i] = narrow(node.inputs[i]);
      node.layout = gather.layout;
    }
    rewriter.Replace(id, id == gather_id ? node.inputs[0] : rewriter.Emit(std::move(node)));
  }
  rewriter.Finish();
  return true;
}

}  // namespace

void DropDeadRows(Graph& graph) {
  RemoveDeadNodes(graph);
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    // Moving renumbers the nodes, so look again from the start.
    if (PicksFewRows(graph, graph.nodes[id]) && MoveUp(graph, static_cast<NodeId>(id))) id = 0;
  }
}

}  // namespace tessera
