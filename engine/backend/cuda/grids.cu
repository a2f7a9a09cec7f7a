// Ops that read a neighbourhood on each item's grid.
#include "engine/backend/cuda/arithmetic.h"
#include "engine/backend/cuda/windows.h"

namespace tessera::gpu {
namespace {

// Calls visit(tap, input row) for each tap that is not padding.
template <typename Visit>
__device__ __forceinline__ void ForEachTap(const Window& window, const Placement& placement,
                                           Visit visit) {
  for (int y = 0; y < window.size; ++y) {
    for (int x = 0; x < window.size; ++x) {
      const int row = placement.Row(window, y, x);
      if (row >= 0) visit(y * window.size + x, row);
    }
  }
}

__global__ void UnfoldKernel(Window window, Floats x, Floats out) {
  if (ThreadRow() >= out.rows) return;
  const Placement placement = Place(window, x.layout, out, ThreadRow());
  WriteRow(out, [&](int c) {
    const int tap = c / x.channels;
    const int row = placement.Row(window, tap / window.size, tap % window.size);
    return row < 0 ? 0 : x.row(row)[c % x.channels];
  });
}

__global__ void DepthwiseConvKernel(DepthwiseFilter filter, Floats x, Floats out) {
  if (ThreadRow() >= out.rows) return;
  const Placement placement = Place(filter.window, x.layout, out, ThreadRow());
  WriteRow(out, [&](int c) {
    float sum = filter.bias[c];
    ForEachTap(filter.window, placement, [&](int tap, int row) {
      sum = fmaf(x.row(row)[c], filter.weight[tap * x.channels + c], sum);
    });
    return Activate(sum, filter.activation);
  });
}

__global__ void MaxPoolKernel(Window window, Floats x, Floats out) {
  if (ThreadRow() >= out.rows) return;
  const Placement placement = Place(window, x.layout, out, ThreadRow());
  WriteRow(out, [&](int c) {
    float largest = -INFINITY;
    ForEachTap(window, placement, [&](int, int row) { largest = fmaxf(largest, x.row(row)[c]); });
    return largest;
  });
}

// The input positions along one axis that make up one output position.
template <int kTaps>
struct Samples {
  int index[kTaps];
  float weight[kTaps];
};

// Keys' cubic kernel with PyTorch's a = -0.75.
__device__ __forceinline__ float Cubic(float distance) {
  constexpr float kA = -0.75F;
  return distance <= 1 ? ((kA + 2) * distance - (kA + 3)) * distance * distance + 1
                       : ((kA * distance - 5 * kA) * distance + 8 * kA) * distance - 4 * kA;
}

template <int kTaps>
__device__ __forceinline__ Samples<kTaps> Sample(int position, int input_size, int output_size) {
  const float scale = static_cast<float>(input_size) / static_cast<float>(output_size);
  const auto at = static_cast<float>(position);
  float source = kTaps == 1 ? at * scale : (at + 0.5F) * scale - 0.5F;
  if (kTaps == 2) source = fmaxf(source, 0);
  const float whole = floorf(source);
  Samples<kTaps> samples{};
#pragma unroll
  for (int i = 0; i < kTaps; ++i) {
    const int offset = i - (kTaps - 1) / 2;
    const float distance = fabsf(source - whole - static_cast<float>(offset));
    samples.index[i] = min(max(static_cast<int>(whole) + offset, 0), input_size - 1);
    samples.weight[i] = 1;
    if (kTaps == 2) samples.weight[i] = 1 - distance;
    if (kTaps == 4) samples.weight[i] = Cubic(distance);
  }
  return samples;
}

template <int kTaps>
__global__ void ResizeKernel(Floats x, Floats residual, Floats out) {
  const int row = ThreadRow();
  if (row >= out.rows) return;
  const int item = ItemOf(out.layout, row);
  const Item from = x.layout.items[item];
  const Item to = out.layout.items[item];
  const int index = row - to.first;
  const auto down = Sample<kTaps>(index / to.extent.width, from.extent.height, to.extent.height);
  const auto across = Sample<kTaps>(index % to.extent.width, from.extent.width, to.extent.width);
  WriteRow(out, [&](int c) {
    float sum = residual.data != nullptr ? residual.row(row)[c] : 0;
    if (from.extent.rows() == 0) return sum;
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      const int first = from.first + down.index[i] * from.extent.width;
      float line = 0;
#pragma unroll
      for (int j = 0; j < kTaps; ++j) {
        line = fmaf(x.row(first + across.index[j])[c], across.weight[j], line);
      }
      sum = fmaf(line, down.weight[i], sum);
    }
    return sum;
  });
}

}  // namespace

void Unfold(Stream& stream, Window window, Floats x, Floats out) {
  Launch(stream, "Unfold", UnfoldKernel, ValueShape(out), window, x, out);
}

void DepthwiseConv(Stream& stream, DepthwiseFilter filter, Floats x, Floats out) {
  Launch(stream, "DepthwiseConv", DepthwiseConvKernel, ValueShape(out), filter, x, out);
}

void MaxPool(Stream& stream, Window window, Floats x, Floats out) {
  Launch(stream, "MaxPool", MaxPoolKernel, ValueShape(out), window, x, out);
}

void Resize(Stream& stream, ResizeOp::Filter filter, Floats x, Floats residual, Floats out) {
  auto* kernel = ResizeKernel<1>;
  if (filter == ResizeOp::Filter::kBilinear) kernel = ResizeKernel<2>;
  if (filter == ResizeOp::Filter::kBicubic) kernel = ResizeKernel<4>;
  Launch(stream, "Resize", kernel, ValueShape(out), x, residual, out);
}

}  // namespace tessera::gpu
