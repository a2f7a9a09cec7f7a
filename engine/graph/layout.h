// A row layout says how many rows each item of a batch has in a value, and on what grid.
#pragma once

#include <cstdint>
#include <span>
#include <variant>

#include "engine/base/tensor.h"

namespace tessera {

using LayoutId = int;

// A square sliding window with zero padding, as in a convolution.
struct Window {
  int size = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;

  constexpr int taps() const { return size * size; }
  constexpr int OutputSize(int input) const {
    const int room = input + 2 * padding - dilation * (size - 1) - 1;
    return room < 0 ? 0 : room / stride + 1;
  }
  bool operator==(const Window&) const = default;
};

// The extent that each item gives one of the graph's inputs.
struct InputLayout {
  int input;
  bool operator==(const InputLayout&) const = default;
};
struct FixedLayout {
  Extent extent;
  bool operator==(const FixedLayout&) const = default;
};
struct WindowLayout {
  LayoutId parent;
  Window window;
  bool operator==(const WindowLayout&) const = default;
};
// A sequence of the rows of `first`, then those of `second`.
struct JoinedLayout {
  LayoutId first;
  LayoutId second;
  bool operator==(const JoinedLayout&) const = default;
};

// Refers only to layouts before it.
using Layout = std::variant<InputLayout, FixedLayout, WindowLayout, JoinedLayout>;

// Writes one item's extent in each of `layouts`, given the extents of its inputs.
void ResolveExtents(std::span<const Layout> layouts, std::span<const Extent> inputs,
                    std::span<Extent> extents);

}  // namespace tessera
