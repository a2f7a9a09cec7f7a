// Kernels that only copy, and so need no vector code of ours.
#pragma once

#include "engine/backend/cpu/context.h"

namespace tessera::cpu {

PreparedKernel Prepare(Context& context, const EmbedOp& op);
PreparedKernel Prepare(Context& context, const GatherOp& op);
PreparedKernel Prepare(Context& context, const ConcatOp& op);
PreparedKernel Prepare(Context& context, const UnfoldOp& op);

// A grid of pixels of any element type.
struct Pixels {
  const std::byte* data;
  size_t bytes;   // Of one pixel.
  size_t stride;  // In bytes, from one pixel to the next.
  const RowsView& layout;
};

// Copies the window at `at` to `out`, in the order (y, x, channel), with `padding` bytes outside.
void CopyWindow(const Pixels& pixels, const Window& window, const RowCursor& at, std::byte padding,
                std::byte* out);

}  // namespace tessera::cpu
