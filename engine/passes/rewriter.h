// Tools that the passes share.
#pragma once

#include <vector>

#include "engine/graph/graph.h"

namespace tessera {

// How many operands and outputs read each node.
std::vector<int> CountUses(const Graph& graph);

// Rebuilds a graph in one sweep. Take each old node in order, and either emit it or say what
// stands for it.
class Rewriter {
 public:
  explicit Rewriter(Graph& graph);

  NodeId old_count() const { return static_cast<NodeId>(old_nodes_.size()); }
  // Moves the old node out, with its operands naming new nodes.
  Node Take(NodeId old_node);
  // Appends a node to the new graph.
  Operand Emit(Node node);
  void Replace(NodeId old_node, Operand result) { results_[old_node] = result; }
  // Points the outputs at the new nodes.
  void Finish();

 private:
  void Translate(Operand& operand) const;

  Graph& graph_;
  std::vector<Node> old_nodes_;
  std::vector<Operand> results_;
};

}  // namespace tessera
