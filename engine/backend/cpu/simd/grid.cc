// Ops that combine neighbouring pixels, channel by channel.
#include <array>
#include <cmath>
#include <limits>

#include "engine/backend/cpu/simd/activations.h"
#include "engine/backend/cpu/simd/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

// A kernel that calls `compute(x, cursor, result, scratch)` for each pixel of the result.
template <typename Compute>
std::unique_ptr<Kernel> PixelKernel(Context& context, int taps, Compute compute) {
  return MakeKernel(
      [&context, taps, compute = std::move(compute)](const KernelArguments& arguments) {
        const TensorView& out = arguments.output;
        context.ForRows(out.rows(), out.channels * taps, [&](int begin, int end, Scratch& scratch) {
          for (RowCursor at(out.layout, begin); at.row < end; at.Advance()) {
            compute(arguments.inputs[0], at, out.row<float>(at.row), scratch);
          }
        });
      });
}

struct WindowTap {
  const float* pixel;
  int index;
};

std::span<const WindowTap> TapsInside(const Window& window, const TensorView& x,
                                      const RowCursor& at, Scratch& scratch) {
  auto* taps = scratch.Get<WindowTap>(window.taps());
  size_t count = 0;
  ForEachTap(window, at, x.layout,
             [&](int tap, int row) { taps[count++] = {x.row<float>(row), tap}; });
  return {taps, count};
}

// The source positions and weights behind one position on one axis.
struct AxisTaps {
  int count;
  std::array<int, 4> index;
  std::array<float, 4> weight;
};

// Keys' cubic with a = -0.75.
float Cubic(float distance) {
  constexpr float kA = -0.75F;
  return distance <= 1 ? ((kA + 2) * distance - (kA + 3)) * distance * distance + 1
                       : ((kA * distance - 5 * kA) * distance + 8 * kA) * distance - 4 * kA;
}

AxisTaps SampleAxis(ResizeOp::Filter filter, int position, int source_size, int size) {
  const float ratio = static_cast<float>(source_size) / static_cast<float>(size);
  const auto inside = [&](int index) { return std::clamp(index, 0, source_size - 1); };
  if (filter == ResizeOp::Filter::kNearest) {
    return {1, {inside(static_cast<int>(static_cast<float>(position) * ratio))}, {1}};
  }
  const float center = ratio * (static_cast<float>(position) + 0.5F) - 0.5F;
  const int left = static_cast<int>(std::floor(center));
  const float t = center - static_cast<float>(left);
  if (filter == ResizeOp::Filter::kBilinear) {
    return {2, {inside(left), inside(left + 1)}, {1 - t, t}};
  }
  return {4,
          {inside(left - 1), inside(left), inside(left + 1), inside(left + 2)},
          {Cubic(1 + t), Cubic(t), Cubic(1 - t), Cubic(2 - t)}};
}

template <int kSide>
void Blend(const TensorView& x, const ItemRows& item, const AxisTaps& ys, const AxisTaps& xs,
           float* out) {
  std::array<const float*, kSide * kSide> pixels;
  std::array<float, kSide * kSide> weights;
  for (int tap = 0; tap < kSide * kSide; ++tap) {
    pixels[tap] = x.row<float>(item.first + ys.index[tap / kSide] * item.extent.width +
                               xs.index[tap % kSide]);
    weights[tap] = ys.weight[tap / kSide] * xs.weight[tap % kSide];
  }
  ForEachVector(x.channels, [=](auto at) {
    Floats sum = Zeros();
    TESSERA_UNROLL
    for (int tap = 0; tap < kSide * kSide; ++tap) {
      sum = hn::MulAdd(at.Load(pixels[tap]), Splat(weights[tap]), sum);
    }
    at.Store(sum, out);
  });
}

}  // namespace

PreparedKernel Prepare(Context& context, const DepthwiseConvOp& op) {
  return PixelKernel(
      context, op.window.taps(),
      [op](const TensorView& x, const RowCursor& pixel, float* out, Scratch& scratch) {
        const auto taps = TapsInside(op.window, x, pixel, scratch);
        ForEachVector(x.channels, [taps, out, channels = x.channels, bias = op.bias.data(),
                                   weight = op.weight.data()](auto at) {
          Floats sum = at.Load(bias);
          for (const WindowTap& tap : taps) {
            sum = hn::MulAdd(at.Load(tap.pixel), at.Load(weight + tap.index * channels), sum);
          }
          at.Store(sum, out);
        });
        ActivateRow(op.activation, out, out, x.channels);
      });
}

PreparedKernel Prepare(Context& context, const MaxPoolOp& op) {
  return PixelKernel(
      context, op.window.taps(),
      [op](const TensorView& x, const RowCursor& pixel, float* out, Scratch& scratch) {
        const auto taps = TapsInside(op.window, x, pixel, scratch);
        ForEachVector(x.channels, [=](auto at) {
          Floats largest = Splat(-std::numeric_limits<float>::infinity());
          for (const WindowTap& tap : taps) {
            largest = hn::Max(largest, at.Load(tap.pixel));
          }
          at.Store(largest, out);
        });
      });
}

PreparedKernel Prepare(Context& context, const ResizeOp& op) {
  return PixelKernel(
      context, 4, [op](const TensorView& x, const RowCursor& at, float* out, Scratch&) {
        const ItemRows& item = x.layout.items[at.item];
        const AxisTaps ys = SampleAxis(op.filter, at.y, item.extent.height, at.extent().height);
        const AxisTaps xs = SampleAxis(op.filter, at.x, item.extent.width, at.extent().width);
        WithCount<4>(ys.count, [&]<int kSide>() { Blend<kSide>(x, item, ys, xs, out); });
      });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
