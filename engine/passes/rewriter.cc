#include "engine/passes/rewriter.h"

#include <utility>

#include "engine/base/status.h"

namespace tessera {

std::vector<int> CountUses(const Graph& graph) {
  std::vector<int> uses(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (const Operand& input : node.inputs) ++uses[input.node];
  }
  for (const Operand& output : graph.outputs) ++uses[output.node];
  return uses;
}

Rewriter::Rewriter(Graph& graph)
    : graph_(graph), old_nodes_(std::exchange(graph.nodes, {})), results_(old_nodes_.size()) {}

void Rewriter::Translate(Operand& operand) const {
  const Operand& result = results_[operand.node];
  TESSERA_CHECK(result.node >= 0);
  operand.node = result.node;
  operand.first_channel += result.first_channel;
}

Node Rewriter::Take(NodeId old_node) {
  Node node = std::move(old_nodes_[old_node]);
  for (Operand& input : node.inputs) Translate(input);
  return node;
}

Operand Rewriter::Emit(Node node) {
  graph_.nodes.push_back(std::move(node));
  return graph_.Whole(static_cast<NodeId>(graph_.nodes.size()) - 1);
}

void Rewriter::Finish() {
  for (Operand& output : graph_.outputs) Translate(output);
}

}  // namespace tessera
