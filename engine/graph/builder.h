// Builds a graph. Shapes are checked as nodes are made. After an error every call is harmless, and
// Finish() reports the first one, so model code reads straight through.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "engine/graph/graph.h"

namespace tessera {

class Builder;

// A handle to (some channels of) a node's result.
struct Value {
  Builder* builder = nullptr;
  Operand operand;

  int channels() const { return operand.channels; }
  LayoutId layout() const;
};

class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  // Declares the next input, with a layout of its own or an existing one.
  Value Input(ElementType type, int channels);
  Value Input(ElementType type, int channels, LayoutId layout);

  // Values that the host computes for each item from its size and position alone.
  Value ComputedFloats(LayoutId layout, int channels,
                       std::function<void(const ItemContext&, std::span<float>)> compute);
  Value ComputedInts(LayoutId layout,
                     std::function<void(const ItemContext&, std::span<int32_t>)> compute);

  // Equal layouts get equal ids.
  LayoutId AddLayout(const Layout& layout);
  LayoutId Fixed(Extent extent) { return AddLayout(FixedLayout{extent}); }
  // `parent` itself if the window keeps every size.
  LayoutId Windowed(LayoutId parent, const Window& window);

  // Appends a node without checking it; functions.h has the checked forms.
  Value Add(Node node);
  const Node& node(Value value) const { return graph_.Producer(value.operand); }

  // Keeps the first error.
  void Fail(const absl::Status& status) { status_.Update(status); }
  bool ok() const { return status_.ok(); }

  absl::StatusOr<Graph> Finish(const std::vector<Value>& outputs);

 private:
  Graph graph_;
  absl::Status status_;
};

}  // namespace tessera
