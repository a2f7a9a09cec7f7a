#include "engine/graph/graph.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/overloaded.h"

namespace tessera {
namespace {

std::string Describe(const Window& window) {
  return absl::StrFormat("%dx%d/%d", window.size, window.size, window.stride);
}

std::string Describe(const Layout& layout) {
  return std::visit(
      Overloaded{
          [](const InputLayout& l) { return absl::StrFormat("as input %d", l.input); },
          [](const FixedLayout& l) {
            return absl::StrFormat("%dx%d", l.extent.height, l.extent.width);
          },
          [](const WindowLayout& l) {
            return absl::StrFormat("window %s over L%d", Describe(l.window), l.parent);
          },
          [](const JoinedLayout& l) { return absl::StrFormat("L%d then L%d", l.first, l.second); }},
      layout);
}

std::string Describe(const Graph& graph, const std::vector<Operand>& operands) {
  return absl::StrJoin(operands, ", ", [&](std::string* out, const Operand& operand) {
    absl::StrAppendFormat(out, "%%%d", operand.node);
    if (operand != graph.Whole(operand.node)) {
      absl::StrAppendFormat(out, "[%d:%d]", operand.first_channel,
                            operand.first_channel + operand.channels);
    }
  });
}

std::string Details(const Op& op) {
  constexpr std::array kActivations = {"",      " relu",    " gelu", " gelu_tanh",
                                       " silu", " sigmoid", " tanh"};
  std::string text;
  if (const auto* conv = std::get_if<ConvOp>(&op)) text = " " + Describe(conv->window);
  if (const Activation* activation = ResultActivation(op)) {
    text += kActivations[static_cast<int>(*activation)];
  }
  return text;
}

}  // namespace

size_t Graph::PageBytes(int cache) const {
  size_t bytes = 0;
  for (const Node& node : nodes) {
    if (const CacheSlot* slot = SlotOf(node.op); slot != nullptr && slot->cache == cache) {
      bytes = std::max(bytes, slot->offset_in_page() + slot->layer_bytes());
    }
  }
  return bytes;
}

const char* OpName(const Op& op) {
  constexpr std::array kNames = {"Input",    "Embed",   "Gather", "Concat",        "Unfold",
                                 "Quantize", "Linear",  "Conv",   "DepthwiseConv", "MaxPool",
                                 "Resize",   "Norm",    "Affine", "Unary",         "Binary",
                                 "Mean",     "Softmax", "Rope",   "KvWrite",       "Attention"};
  static_assert(kNames.size() == std::variant_size_v<Op>);
  return kNames[op.index()];
}

std::string PrintGraph(const Graph& graph) {
  constexpr std::array kTypes = {"f32", "i32", "i8"};
  std::string text;
  for (size_t i = 0; i < graph.layouts.size(); ++i) {
    absl::StrAppendFormat(&text, "L%d = %s\n", i, Describe(graph.layouts[i]));
  }
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    absl::StrAppendFormat(&text, "%%%d = %s(%s)%s : %s[L%d, %d]%s%s\n", i, OpName(node.op),
                          Describe(graph, node.inputs), Details(node.op),
                          kTypes[static_cast<int>(node.type)], node.layout, node.channels,
                          node.name.empty() ? "" : "  # ", node.name);
  }
  absl::StrAppendFormat(&text, "return %s\n", Describe(graph, graph.outputs));
  return text;
}

}  // namespace tessera
