#include "engine/graph/builder.h"

#include <algorithm>
#include <utility>

namespace tessera {
namespace {

template <typename T>
InputOp Computed(std::function<void(const ItemContext&, std::span<T>)> compute, int channels) {
  return {.compute = [compute = std::move(compute), channels](const ItemContext& item, void* rows) {
    compute(item, {static_cast<T*>(rows), static_cast<size_t>(item.extent.rows()) * channels});
  }};
}

}  // namespace

LayoutId Value::layout() const { return builder->node(*this).layout; }

Value Builder::Input(ElementType type, int channels) {
  return Input(type, channels, AddLayout(InputLayout{graph_.inputs}));
}

Value Builder::Input(ElementType type, int channels, LayoutId layout) {
  return Add({.op = InputOp{.index = graph_.inputs++},
              .layout = layout,
              .channels = channels,
              .type = type});
}

Value Builder::ComputedFloats(LayoutId layout, int channels,
                              std::function<void(const ItemContext&, std::span<float>)> compute) {
  return Add(
      {.op = Computed(std::move(compute), channels), .layout = layout, .channels = channels});
}

Value Builder::ComputedInts(LayoutId layout,
                            std::function<void(const ItemContext&, std::span<int32_t>)> compute) {
  return Add({.op = Computed(std::move(compute), 1),
              .layout = layout,
              .channels = 1,
              .type = ElementType::kInt32});
}

LayoutId Builder::AddLayout(const Layout& layout) {
  const auto id =
      static_cast<LayoutId>(std::ranges::find(graph_.layouts, layout) - graph_.layouts.begin());
  if (std::cmp_equal(id, graph_.layouts.size())) graph_.layouts.push_back(layout);
  return id;
}

LayoutId Builder::Windowed(LayoutId parent, const Window& window) {
  constexpr int kLargest = 1024;
  if (std::min({window.size, window.stride, window.dilation, window.padding + 1}) < 1 ||
      std::max({window.size, window.stride, window.dilation, window.padding}) > kLargest) {
    Fail(InvalidArgument("a window of size ", window.size, ", stride ", window.stride, ", padding ",
                         window.padding, " and dilation ", window.dilation, " is not valid"));
    return parent;
  }
  // Only the stride and the net shrinkage decide the sizes, so a 3x3 with padding 1 and a 1x1
  // shortcut get the same layout and can be added.
  const int shrinkage = window.dilation * (window.size - 1) - 2 * window.padding;
  if (shrinkage == 0 && window.stride == 1) return parent;
  const int padding = shrinkage < 0 ? (1 - shrinkage) / 2 : 0;
  return AddLayout(WindowLayout{
      parent, {.size = shrinkage + 2 * padding + 1, .stride = window.stride, .padding = padding}});
}

Value Builder::Add(Node node) {
  if (node.channels <= 0 && !std::holds_alternative<KvWriteOp>(node.op)) {
    Fail(InvalidArgument(OpName(node.op), " ", node.name, " has ", node.channels, " channels"));
    node.channels = 1;
  }
  graph_.nodes.push_back(std::move(node));
  return {this, graph_.Whole(static_cast<NodeId>(graph_.nodes.size()) - 1)};
}

absl::StatusOr<Graph> Builder::Finish(const std::vector<Value>& outputs) {
  TESSERA_RETURN_IF_ERROR(status_);
  for (const Value& output : outputs) graph_.outputs.push_back(output.operand);
  return std::move(graph_);
}

}  // namespace tessera
