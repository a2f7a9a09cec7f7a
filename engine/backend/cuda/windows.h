// Finds the input rows under a sliding window.
#pragma once

#include "engine/backend/cuda/threads.h"

namespace tessera::gpu {

// Where the window of one output row lies on its item's input grid. The default covers nothing.
struct Placement {
  int first = 0;  // The item's first input row.
  int height = 0;
  int width = 0;
  int top = 0;
  int left = 0;

  // The input row under a tap, or -1 for padding.
  __device__ int Row(const Window& window, int tap_y, int tap_x) const {
    const int y = top + tap_y * window.dilation;
    const int x = left + tap_x * window.dilation;
    return y >= 0 && y < height && x >= 0 && x < width ? first + y * width + x : -1;
  }
};

__device__ __forceinline__ Placement Place(const Window& window, const Items& input,
                                           const Floats& out, int row) {
  if (row >= out.rows) return {};
  if (window.size == 1 && window.stride == 1 && window.padding == 0) return {row, 1, 1, 0, 0};
  const int item = ItemOf(out.layout, row);
  const Item from = input.items[item];
  const Item to = out.layout.items[item];
  const int y = (row - to.first) / to.extent.width;
  const int x = (row - to.first) % to.extent.width;
  return {from.first, from.extent.height, from.extent.width, y * window.stride - window.padding,
          x * window.stride - window.padding};
}

// Walks the (y, x, channel) axis of an implicit GEMM without dividing.
struct TapCursor {
  int y = 0;
  int x = 0;
  int channel = 0;

  __device__ void Advance(int steps, int size, int channels) {
    for (channel += steps; channel >= channels; channel -= channels) {
      if (++x == size) {
        x = 0;
        ++y;
      }
    }
  }
  // The input row under the cursor, or -1 for padding or past the last tap.
  __device__ int Row(const Window& window, const Placement& placement) const {
    return y < window.size ? placement.Row(window, y, x) : -1;
  }
};

}  // namespace tessera::gpu
