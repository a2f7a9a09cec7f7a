#include <utility>

#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"

namespace tessera {
namespace {

// Linears further apart belong to different layers, such as a decoder's cross-attention keys.
// Computing those early would only keep their results alive, and out of cache.
constexpr NodeId kFurthestPartner = 8;

bool CanMerge(const Node& a, const Node& b) {
  const auto* first = std::get_if<LinearOp>(&a.op);
  const auto* second = std::get_if<LinearOp>(&b.op);
  return first != nullptr && second != nullptr && a.inputs.size() == 1 && a.inputs == b.inputs &&
         first->activation == second->activation && first->keep_float == second->keep_float;
}

// Puts the outputs of `from` after those of `to`, and returns where they start.
int Append(Node& to, const Node& from) {
  auto& merged = std::get<LinearOp>(to.op);
  const auto& part = std::get<LinearOp>(from.op);
  const int first = to.channels;
  to.channels += from.channels;
  to.name += " + " + from.name;
  merged.weight = Matrix::StackRows({merged.weight, part.weight});
  if (!merged.bias.empty() || !part.bias.empty()) {
    merged.bias.resize(first);
    merged.bias.insert(merged.bias.end(), part.bias.begin(), part.bias.end());
    merged.bias.resize(to.channels);
  }
  return first;
}

}  // namespace

void MergeLinears(Graph& graph) {
  Rewriter rewriter(graph);
  for (NodeId id = 0; id < rewriter.old_count(); ++id) {
    Node node = rewriter.Take(id);
    const auto end = static_cast<NodeId>(graph.nodes.size());
    NodeId partner = std::max(0, end - kFurthestPartner);
    while (partner < end && !CanMerge(graph.nodes[partner], node)) ++partner;
    if (partner < end) {
      rewriter.Replace(id, {partner, Append(graph.nodes[partner], node), node.channels});
    } else {
      rewriter.Replace(id, rewriter.Emit(std::move(node)));
    }
  }
  rewriter.Finish();
}

}  // namespace tessera
