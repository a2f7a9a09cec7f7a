// Ops that combine neighbouring pixels, channel by channel.
#include <array>
#include <cmath>
#include <limits>

#include "engine/backend/cpu/simd/activations.h"
#include "engine/backend/cpu/simd/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

// A kernel that calls `compute(arguments, cursor, count, scratch)` for stretches of pixels that lie
// on one line of the result.
template <typename Compute>
std::unique_ptr<Kernel> LineKernel(Context& context, int taps, Compute compute) {
  return MakeKernel(
      [&context, taps, compute = std::move(compute)](const KernelArguments& arguments) {
        const TensorView& out = arguments.output;
        context.ForRows(out.rows(), out.channels * taps, [&](int begin, int end, Scratch& scratch) {
          while (begin < end) {
            const RowCursor at(out.layout, begin);
            const int count = std::min(end - begin, at.extent().width - at.x);
            compute(arguments, at, count, scratch);
            begin += count;
          }
        });
      });
}

struct WindowTap {
  const float* pixel;
  int index;
};

// Pixels side by side whose windows are alike.
struct PixelGroup {
  std::span<const WindowTap> taps;  // Of the first pixel.
  ptrdiff_t step;                   // From one pixel's taps to the next one's.
  int channels;
  float* out;
};

// A kernel that calls `compute.template operator()<pixels>(group)` for every pixel. Several
// pixels at once share their weights and hide each other's latency.
template <typename Compute>
std::unique_ptr<Kernel> WindowKernel(Context& context, const Window& window, Compute compute) {
  constexpr int kPixels = 6;
  return LineKernel(
      context, window.taps(),
      [window, compute = std::move(compute)](const KernelArguments& arguments, RowCursor at,
                                             int count, Scratch& scratch) {
        const TensorView& x = arguments.inputs[0];
        const int width = x.layout.items[at.item].extent.width;
        const int reach = (kPixels - 1) * window.stride + (window.size - 1) * window.dilation;
        auto* taps = scratch.Get<WindowTap>(window.taps());
        for (const int end = at.row + count; at.row < end;) {
          size_t inside = 0;
          ForEachTap(window, at, x.layout,
                     [&](int tap, int row) { taps[inside++] = {x.row<float>(row), tap}; });
          const PixelGroup group{{taps, inside},
                                 ptrdiff_t{window.stride} * x.stride,
                                 x.channels,
                                 arguments.output.row<float>(at.row)};
          const int left = at.x * window.stride - window.padding;
          const bool several = at.row + kPixels <= end && left >= 0 && left + reach < width;
          several ? compute.template operator()<kPixels>(group)
                  : compute.template operator()<1>(group);
          at.row += several ? kPixels : 1;
          at.x += several ? kPixels : 1;
        }
      });
}

// Starts each pixel's channels at `first(place)`, and folds in `add(result, value, place, tap)`.
template <int kPixels, typename First, typename Add>
HWY_INLINE void FoldWindows(const PixelGroup group, const First first, const Add add) {
  ForEachVector(group.channels, [=](auto at) {
    Floats results[kPixels];
    TESSERA_UNROLL
    for (int p = 0; p < kPixels; ++p) results[p] = first(at);
    for (const WindowTap& tap : group.taps) {
      TESSERA_UNROLL
      for (int p = 0; p < kPixels; ++p) {
        results[p] = add(results[p], at.Load(tap.pixel + p * group.step), at, tap.index);
      }
    }
    TESSERA_UNROLL
    for (int p = 0; p < kPixels; ++p) at.Store(results[p], group.out + p * group.channels);
  });
}

// The source positions and weights behind one position on one axis.
struct AxisTaps {
  std::array<int, 4> index;
  std::array<float, 4> weight;
};

// Keys' cubic with a = -0.75.
float Cubic(float distance) {
  constexpr float kA = -0.75F;
  return distance <= 1 ? ((kA + 2) * distance - (kA + 3)) * distance * distance + 1
                       : ((kA * distance - 5 * kA) * distance + 8 * kA) * distance - 4 * kA;
}

HWY_INLINE AxisTaps SampleAxis(ResizeOp::Filter filter, int position, int source_size, int size) {
  const float ratio = static_cast<float>(source_size) / static_cast<float>(size);
  const auto inside = [&](int index) { return std::clamp(index, 0, source_size - 1); };
  if (filter == ResizeOp::Filter::kNearest) {
    return {{inside(static_cast<int>(static_cast<float>(position) * ratio))}, {1}};
  }
  const float center = ratio * (static_cast<float>(position) + 0.5F) - 0.5F;
  const int left = static_cast<int>(center + 1) - 1;
  const float t = center - static_cast<float>(left);
  if (filter == ResizeOp::Filter::kBilinear) {
    return {{inside(left), inside(left + 1)}, {1 - t, t}};
  }
  return {{inside(left - 1), inside(left), inside(left + 1), inside(left + 2)},
          {Cubic(1 + t), Cubic(t), Cubic(1 - t), Cubic(2 - t)}};
}

// out = residual + the weighted sum of kTaps rows, where `residual` may be null.
template <int kTaps>
HWY_INLINE void Blend(const float* first, ptrdiff_t stride, const AxisTaps taps, int channels,
                      const float* residual, float* out) {
  ForEachVector(channels, [=](auto at) {
    Floats sum = residual != nullptr ? at.Load(residual) : Zeros();
    TESSERA_UNROLL
    for (int t = 0; t < kTaps; ++t) {
      sum = hn::MulAdd(at.Load(first + taps.index[t] * stride), Splat(taps.weight[t]), sum);
    }
    at.Store(sum, out);
  });
}

// Blends source lines into one, and then neighbours along it.
template <ResizeOp::Filter kFilter, int kTaps>
void ResizeLine(const KernelArguments& arguments, const RowCursor& at, int count,
                Scratch& scratch) {
  const TensorView& x = arguments.inputs[0];
  const auto [first, source] = x.layout.items[at.item];
  const int width = at.extent().width;
  const auto columns = [&, source_width = source.width](int i) {
    return SampleAxis(kFilter, at.x + i, source_width, width);
  };
  const AxisTaps lines = SampleAxis(kFilter, at.y, source.height, at.extent().height);
  auto* line = scratch.Get<float>(static_cast<size_t>(source.width) * x.channels);
  for (int column = columns(0).index[0], last = columns(count - 1).index[kTaps - 1]; column <= last;
       ++column) {
    Blend<kTaps>(x.row<float>(first + column), ptrdiff_t{source.width} * x.stride, lines,
                 x.channels, nullptr, line + ptrdiff_t{column} * x.channels);
  }
  for (int i = 0; i < count; ++i) {
    const float* residual =
        arguments.inputs.size() > 1 ? arguments.inputs[1].row<float>(at.row + i) : nullptr;
    Blend<kTaps>(line, x.channels, columns(i), x.channels, residual,
                 arguments.output.row<float>(at.row + i));
  }
}

}  // namespace

PreparedKernel Prepare(Context& context, const DepthwiseConvOp& op) {
  return WindowKernel(context, op.window, [op]<int kPixels>(const PixelGroup& group) {
    FoldWindows<kPixels>(
        group, [bias = op.bias.data()](auto at) { return at.Load(bias); },
        [weight = op.weight.data(), channels = group.channels](Floats sum, Floats v, auto at,
                                                               int tap) {
          return hn::MulAdd(v, at.Load(weight + tap * channels), sum);
        });
    ActivateRow(op.activation, group.out, group.out, kPixels * group.channels);
  });
}

PreparedKernel Prepare(Context& context, const MaxPoolOp& op) {
  return WindowKernel(context, op.window, []<int kPixels>(const PixelGroup& group) {
    FoldWindows<kPixels>(
        group, [](auto /*at*/) { return Splat(-std::numeric_limits<float>::infinity()); },
        [](Floats largest, Floats v, auto /*at*/, int /*tap*/) { return hn::Max(largest, v); });
  });
}

PreparedKernel Prepare(Context& context, const ResizeOp& op) {
  using enum ResizeOp::Filter;
  if (op.filter == kNearest) return LineKernel(context, 1, ResizeLine<kNearest, 1>);
  if (op.filter == kBilinear) return LineKernel(context, 2, ResizeLine<kBilinear, 2>);
  return LineKernel(context, 4, ResizeLine<kBicubic, 4>);
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
