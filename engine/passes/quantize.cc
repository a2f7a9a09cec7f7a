#include <algorithm>
#include <utility>

#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"

namespace tessera {
namespace {

// With fewer outputs, rounding the input costs as much as the product in float.
constexpr int kFewestInt8Outputs = 8;
// With more inputs, a sum of 255 * 127 could overflow int32.
constexpr int kMostInt8Inputs = 1 << 16;

bool IsNonNegative(const Graph& graph, const Operand& operand) {
  const Node& node = graph.Producer(operand);
  if (const Activation* activation = ResultActivation(node.op)) {
    return *activation == Activation::kRelu;
  }
  return std::holds_alternative<MaxPoolOp>(node.op) && IsNonNegative(graph, node.inputs[0]);
}

Quantization InputQuantization(const Graph& graph, const Node& node) {
  const LinearOp* linear = LinearOf(node.op);
  if (linear == nullptr || linear->keep_float || linear->weight.rows() < kFewestInt8Outputs ||
      linear->weight.columns() > kMostInt8Inputs) {
    return Quantization::kNone;
  }
  if (std::holds_alternative<LinearOp>(node.op)) return Quantization::kRotatedRows;
  return IsNonNegative(graph, node.inputs[0]) ? Quantization::kUnsignedItems
                                              : Quantization::kSignedItems;
}

bool CanRoundItsResult(const Op& op) {
  const auto* norm = std::get_if<NormOp>(&op);
  return norm != nullptr ? norm->span == Span::kRow : std::holds_alternative<BinaryOp>(op);
}

}  // namespace

void QuantizeGraph(Graph& graph, const ConvFilter& unrounded) {
  Rewriter rewriter(graph);
  std::vector<NodeId> quantizers;
  const auto rounded = [&](Operand x, Quantization quantization) {
    for (const NodeId id : quantizers) {
      const Node& node = graph.nodes[id];
      if (node.inputs[0] == x && node.quantization == quantization) return graph.Whole(id);
    }
    const Operand result = rewriter.Emit({.op = QuantizeOp{},
                                          .inputs = {x},
                                          .layout = graph.Producer(x).layout,
                                          .channels = x.channels,
                                          .type = ElementType::kInt8,
                                          .quantization = quantization});
    quantizers.push_back(result.node);
    return result;
  };
  for (NodeId id = 0; id < rewriter.old_count(); ++id) {
    Node node = rewriter.Take(id);
    if (const Quantization kind = InputQuantization(graph, node); kind != Quantization::kNone) {
      auto* conv = std::get_if<ConvOp>(&node.op);
      if (conv != nullptr && unrounded && unrounded(*conv)) {
        conv->rounds_own_input = true;
      } else {
        node.inputs[0] = rounded(node.inputs[0], kind);
      }
    }
    if (CacheSlot* slot = SlotOf(node.op)) slot->type = ElementType::kInt8;
    if (auto* attention = std::get_if<AttentionOp>(&node.op)) attention->allow_half = true;
    rewriter.Replace(id, rewriter.Emit(std::move(node)));
  }
  rewriter.Finish();
}

void FoldQuantization(Graph& graph) {
  const std::vector<int> uses = CountUses(graph);
  for (Node& node : graph.nodes) {
    if (!std::holds_alternative<QuantizeOp>(node.op)) continue;
    const Operand x = node.inputs[0];
    if (x != graph.Whole(x.node)) continue;
    Node& producer = graph.nodes[x.node];
    if (node.quantization != Quantization::kRotatedRows) {
      producer.notes_maxima = LinearOf(producer.op) != nullptr;
      continue;
    }
    if (uses[x.node] != 1 || !CanRoundItsResult(producer.op)) continue;
    node.name = producer.name;
    node.op = producer.op;
    node.inputs = producer.inputs;
  }
  RemoveDeadNodes(graph);
}

}  // namespace tessera
