#include "engine/backend/cpu/movement.h"

#include <cstring>

namespace tessera::cpu {
namespace {

// Calls `write(cursor, output row)` for each row of the result.
template <typename Write>
std::unique_ptr<Kernel> RowCopier(Context& context, Write write) {
  return MakeKernel([&context, write = std::move(write)](const KernelArguments& arguments) {
    const TensorView& out = arguments.output;
    context.ForRows(out.rows(), out.channels, [&](int begin, int end, Scratch&) {
      for (RowCursor at(out.layout, begin); at.row < end; at.Advance()) {
        write(arguments.inputs, at, out.row<float>(at.row));
      }
    });
  });
}

using Inputs = std::span<const TensorView>;

float* CopyRow(const TensorView& from, int item, int row, float* to) {
  return std::copy_n(from.row<float>(from.layout.items[item].first + row), from.channels, to);
}

// A network's first convolution copies millions of lines that are too short to be worth a call.
void CopyLine(const std::byte* from, size_t bytes, std::byte* to) {
  if (bytes >= 16 && bytes <= 32) {
    std::memcpy(to, from, 16);
    std::memcpy(to + bytes - 16, from + bytes - 16, 16);
  } else {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace

PreparedKernel Prepare(Context& context, const EmbedOp& op) {
  const size_t width = op.table.columns();
  const auto fill = [&](std::byte* to) {
    auto* rows = reinterpret_cast<float*>(to);
    context.ForRows(op.table.rows(), op.table.columns(), [&](int begin, int end, Scratch&) {
      for (int row = begin; row < end; ++row) op.table.ReadRow(row, {rows + row * width, width});
    });
  };
  TESSERA_ASSIGN_OR_RETURN(
      const std::shared_ptr<const std::byte> memory,
      context.weights().Pack(sizeof(float) * width * op.table.rows(), Blob::Use::kRows, fill));
  const auto* table = reinterpret_cast<const float*>(memory.get());
  return RowCopier(context, [memory, table, width](Inputs in, const RowCursor& at, float* out) {
    std::copy_n(table + *in[0].row<int32_t>(at.row) * width, width, out);
  });
}

PreparedKernel Prepare(Context& context, const GatherOp& /*op*/) {
  return RowCopier(context, [](Inputs in, const RowCursor& at, float* out) {
    CopyRow(in[0], at.item, *in[1].row<int32_t>(at.row), out);
  });
}

PreparedKernel Prepare(Context& context, const ConcatOp& op) {
  return RowCopier(context, [op](Inputs in, const RowCursor& at, float* out) {
    const int row = at.row_in_item();
    const int first_rows = in[0].layout.items[at.item].extent.rows();
    if (op.axis == ConcatOp::Axis::kChannels) {
      CopyRow(in[1], at.item, row, CopyRow(in[0], at.item, row, out));
    } else if (row < first_rows) {
      CopyRow(in[0], at.item, row, out);
    } else {
      CopyRow(in[1], at.item, row - first_rows, out);
    }
  });
}

PreparedKernel Prepare(Context& context, const UnfoldOp& op) {
  return RowCopier(context, [op](Inputs in, const RowCursor& at, float* out) {
    const TensorView& x = in[0];
    CopyWindow({x.data, sizeof(float) * x.channels, sizeof(float) * x.stride, x.layout}, op.window,
               at, std::byte{0}, reinterpret_cast<std::byte*>(out));
  });
}

void CopyWindow(const Pixels& pixels, const Window& window, const RowCursor& at, std::byte padding,
                std::byte* out) {
  const auto [first, extent] = pixels.layout.items[at.item];
  const int top = at.y * window.stride - window.padding;
  const int left = at.x * window.stride - window.padding;
  const size_t line_bytes = window.size * pixels.bytes;
  const bool whole_lines = window.dilation == 1 && pixels.bytes == pixels.stride && top >= 0 &&
                           left >= 0 && top + window.size <= extent.height &&
                           left + window.size <= extent.width;
  if (whole_lines) {
    const std::byte* from = pixels.data + (first + top * extent.width + left) * pixels.stride;
    for (int y = 0; y < window.size; ++y, from += extent.width * pixels.stride) {
      CopyLine(from, line_bytes, out + y * line_bytes);
    }
    return;
  }
  std::fill_n(out, window.size * line_bytes, padding);
  ForEachTap(window, at, pixels.layout, [&](int tap, int row) {
    std::memcpy(out + tap * pixels.bytes, pixels.data + row * pixels.stride, pixels.bytes);
  });
}

}  // namespace tessera::cpu
