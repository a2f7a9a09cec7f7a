#include <algorithm>
#include <utility>

#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"

namespace tessera {
namespace {

void ApplyToBias(const AffineOp& affine, std::vector<float>& bias) {
  bias.resize(affine.scale.size());
  for (size_t c = 0; c < bias.size(); ++c) bias[c] = bias[c] * affine.scale[c] + affine.shift[c];
}

// `values` is [anything, channels].
void ScaleChannels(const AffineOp& affine, std::vector<float>& values) {
  for (size_t i = 0; i < values.size(); ++i) values[i] *= affine.scale[i % affine.scale.size()];
}

bool EndsLinearly(const Node& node) {
  const Activation* activation = ResultActivation(node.op);
  return activation != nullptr && *activation == Activation::kNone;
}

bool IsBareProduct(const Node& node) {
  return LinearOf(node.op) != nullptr && EndsLinearly(node) && node.inputs.size() == 1;
}

// Each fold makes a node do its producer's work too, which leaves the producer dead.
class Folder {
 public:
  explicit Folder(Graph& graph) : graph_(graph), uses_(CountUses(graph)) {}

  // f(a) * b becomes one gated product, which leaves the linears behind a and b free to merge.
  void FoldGate(Node& node) {
    auto* binary = std::get_if<BinaryOp>(&node.op);
    if (binary == nullptr || binary->kind != BinaryOp::Kind::kMultiply) return;
    for (int side = 0; side < 2 && binary->gate == Activation::kNone; ++side) {
      const Node* producer = SoleUse(node.inputs[side]);
      if (producer == nullptr || !std::holds_alternative<UnaryOp>(producer->op)) continue;
      binary->gate = *ResultActivation(producer->op);
      node.inputs = {producer->inputs[0], node.inputs[1 - side]};
    }
  }

  void FoldAffine(Node& node) {
    const auto* affine = std::get_if<AffineOp>(&node.op);
    const Node* producer = affine == nullptr ? nullptr : SoleUse(node.inputs[0]);
    if (producer == nullptr) return;
    Node folded = *producer;
    auto* depthwise = std::get_if<DepthwiseConvOp>(&folded.op);
    if (IsBareProduct(folded)) {
      LinearOp& linear = *LinearOf(folded.op);
      linear.weight = linear.weight.ScaleRows(affine->scale);
      ApplyToBias(*affine, linear.bias);
    } else if (depthwise != nullptr && EndsLinearly(folded)) {
      ScaleChannels(*affine, depthwise->weight);
      ApplyToBias(*affine, depthwise->bias);
    } else if (auto* norm = std::get_if<NormOp>(&folded.op)) {
      ScaleChannels(*affine, norm->gain);
      ApplyToBias(*affine, norm->bias);
    } else {
      return;
    }
    node = std::move(folded);
  }

  void FoldResidual(Node& node) {
    const auto* binary = std::get_if<BinaryOp>(&node.op);
    if (binary == nullptr || binary->kind != BinaryOp::Kind::kAdd ||
        binary->gate != Activation::kNone || binary->activation != Activation::kNone) {
      return;
    }
    // The later op's input is the likelier to be in cache still.
    const int later = node.inputs[1].node > node.inputs[0].node ? 1 : 0;
    for (const int side : {later, 1 - later}) {
      const Node* producer = SoleUse(node.inputs[side]);
      if (producer == nullptr || !TakesResidual(producer->op) || producer->inputs.size() > 1)
        continue;
      if (LinearOf(producer->op) != nullptr && !EndsLinearly(*producer)) continue;
      Node folded = *producer;
      folded.inputs.push_back(node.inputs[1 - side]);
      node = std::move(folded);
      return;
    }
  }

  void FoldActivation(Node& node) {
    const auto* unary = std::get_if<UnaryOp>(&node.op);
    const Node* producer = unary == nullptr ? nullptr : SoleUse(node.inputs[0]);
    if (producer == nullptr || !EndsLinearly(*producer)) return;
    const Activation activation = unary->activation;
    node = *producer;
    *ResultActivation(node.op) = activation;
  }

 private:
  // The producer, if this operand is all of its result and nothing else reads it.
  const Node* SoleUse(const Operand& operand) const {
    const bool sole = uses_[operand.node] == 1 && operand == graph_.Whole(operand.node);
    return sole ? &graph_.Producer(operand) : nullptr;
  }

  Graph& graph_;
  std::vector<int> uses_;
};

}  // namespace

void FoldEpilogues(Graph& graph) {
  Folder gates(graph);
  for (Node& node : graph.nodes) gates.FoldGate(node);
  RemoveDeadNodes(graph);

  Folder folder(graph);
  for (Node& node : graph.nodes) {
    folder.FoldAffine(node);
    folder.FoldResidual(node);
    folder.FoldActivation(node);
  }
  RemoveDeadNodes(graph);
}

}  // namespace tessera
