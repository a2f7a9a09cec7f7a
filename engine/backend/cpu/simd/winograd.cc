// 3x3 convolutions by Winograd's F(2x2, 3x3) (Lavin and Gray, 2016): 16 products per 2x2 patch of
// the result in place of 36. Both transforms run in float, and only the products between them in
// int8, rotated and with a scale for each patch and each of its 16 terms.
#include <array>
#include <limits>
#include <mutex>

#include "engine/backend/cpu/simd/kernels.h"
#include "engine/backend/cpu/simd/packed_weights.h"
#include "engine/backend/cpu/simd/panel_product.h"
#include "engine/backend/cpu/simd/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

constexpr int kTerms = 16;
static_assert(kTerms <= kRowGroup);

// G g G^T for every filter, with rows in the order [panel][term][output within the panel].
Matrix TransformFilters(const Matrix& filters) {
  struct Source {
    std::once_flag read;
    std::vector<float> values;
  };
  const int channels = filters.columns() / 9;
  return {kTerms * filters.rows(), channels,
          [filters, channels, source = std::make_shared<Source>()](int row, std::span<float> out) {
            constexpr float kG[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
            std::call_once(source->read, [&] { source->values = filters.ReadAll(); });
            const int term = row / kTileColumns % kTerms;
            const size_t output = row / (kTerms * kTileColumns) * kTileColumns + row % kTileColumns;
            const float* filter = &source->values[output * 9 * channels];
            ForEachVector(channels, [&](auto at) {
              Floats sum = Zeros();
              for (int tap = 0; tap < 9; ++tap) {
                const float factor = kG[term / 4][tap / 3] * kG[term % 4][tap % 3];
                sum = hn::MulAdd(at.Load(filter + tap * channels), Splat(factor), sum);
              }
              at.Store(sum, out.data());
            });
          }};
}

// B^T d along one axis.
HWY_INLINE void TransformInput(Floats& a, Floats& b, Floats& c, Floats& d) {
  const Floats sum = hn::Add(b, c);
  a = hn::Sub(a, c);
  d = hn::Sub(b, d);
  c = hn::Sub(c, b);
  b = sum;
}

// A^T m along one axis, into the first two.
HWY_INLINE void TransformOutput(Floats& a, Floats& b, Floats c, Floats d) {
  a = hn::Add(hn::Add(a, b), c);
  b = hn::Sub(hn::Sub(b, c), d);
}

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(Context& context, PackedWeights weights, const LinearOp& op)
      : context_(context),
        weights_(std::move(weights)),
        bias_(op.bias),
        zeros_(weights_.depth),
        floor_(op.activation == Activation::kRelu ? 0 : -std::numeric_limits<float>::infinity()) {
    bias_.resize(op.weight.rows());
  }

  void Run(const KernelArguments& arguments) override {
    const TensorView& out = arguments.output;
    const RowsView patches = PatchLayout(out.layout);
    if (out.maxima != nullptr) std::fill_n(out.maxima, out.layout.items.size(), 0.0F);
    const int most =
        weights_.depth * weights_.outputs <= kResidentBytes ? 2 * kTileRows : kMostPatches;
    ForEachPanelRange(context_, patches.rows, most, out.channels,
                      [&](const PanelRange& range, Scratch& scratch) {
                        const Block block = LoadBlock(arguments.inputs[0], patches, range, scratch);
                        for (int column = range.begin; column < range.end; column += kTileColumns) {
                          Multiply(block, range.rows, column);
                          RowCursor patch(patches, range.first_row);
                          for (int i = 0; i < range.rows; ++i, patch.Advance()) {
                            StorePatch(block, i, patch, column, arguments);
                          }
                        }
                      });
  }

 private:
  using Input = Int8Dot::Input;
  static constexpr int kMostPatches = 9 * kTileRows;
  static constexpr int kPatchTotals = kTerms * kTileColumns + 16;

  // In scratch memory. The odd strides keep a tile's rows out of each other's cache sets.
  struct Block {
    float* scales;    // [patch][term]
    int32_t* totals;  // [patch][term][kTileColumns], kPatchTotals apart
    Input* inputs;    // [patch][term][channel], `stride` apart
    ptrdiff_t stride;
  };

  // Valid until this thread runs another convolution.
  static RowsView PatchLayout(const RowsView& pixels) {
    thread_local std::vector<ItemRows> items;
    items.clear();
    int rows = 0;
    for (const auto& [first, extent] : pixels.items) {
      items.push_back({rows, {DivideUp(extent.height, 2), DivideUp(extent.width, 2)}});
      rows += items.back().extent.rows();
    }
    return {.rows = rows, .items = items};
  }

  Block LoadBlock(const TensorView& x, const RowsView& patches, const PanelRange& range,
                  Scratch& scratch) const {
    const int channels = x.channels;
    const int stride = kTerms * channels + 64;
    auto* terms =
        scratch.Get<float>(kTerms * channels + range.rows * (kTerms + kPatchTotals + stride / 2));
    float* scales = terms + kTerms * channels;
    auto* totals = reinterpret_cast<int32_t*>(scales + range.rows * kTerms);
    const Block block{scales, totals, reinterpret_cast<Input*>(totals + range.rows * kPatchTotals),
                      stride};
    if (std::exchange(scratch.holds, range.first_row) == range.first_row) return block;

    RowCursor patch(patches, range.first_row);
    for (int i = 0; i < range.rows; ++i, patch.Advance()) {
      TransformPatch(x, patch, terms);
      const RowGroup group{terms, channels, kTerms, channels};
      const Magnitudes largest = RotateRows(group, terms);
      for (int term = 0; term < kTerms; ++term) {
        const Rounder rounder(largest[term], 127, ZeroPoint(Quantization::kRotatedRows));
        rounder.Round(group.row(term), channels, block.inputs + i * block.stride + term * channels);
        scales[i * kTerms + term] = rounder.scale;
      }
    }
    return block;
  }

  void TransformPatch(const TensorView& x, const RowCursor& patch, float* terms) const {
    std::array<const float*, kTerms> pixels;
    pixels.fill(zeros_.data());
    ForEachTap({.size = 4, .stride = 2, .padding = 1}, patch, x.layout,
               [&](int tap, int row) { pixels[tap] = x.row<float>(row); });
    for (int c = 0, channels = x.channels; c < channels; c += kLanes) {
      Floats d[kTerms];
      TESSERA_UNROLL
      for (int i = 0; i < kTerms; ++i) d[i] = Load(pixels[i] + c);
      TESSERA_UNROLL
      for (int i = 0; i < 4; ++i) TransformInput(d[i], d[i + 4], d[i + 8], d[i + 12]);
      TESSERA_UNROLL
      for (int i = 0; i < kTerms; i += 4) TransformInput(d[i], d[i + 1], d[i + 2], d[i + 3]);
      TESSERA_UNROLL
      for (int i = 0; i < kTerms; ++i) Store(d[i], terms + i * channels + c);
    }
  }

  void Multiply(const Block& block, int patches, int column) const {
    for (int term = 0; term < kTerms; ++term) {
      const Panel<int8_t> panel = PanelOf<int8_t>(weights_, column * kTerms + term * kTileColumns);
      Prefetch prefetch = PrefetchFor<Int8Dot>(panel, patches);
      for (int i = 0; i < patches; i += kTileRows) {
        MultiplyRows<Int8Dot>(block.inputs + i * block.stride + term * weights_.depth, block.stride,
                              patches - i, panel, prefetch,
                              block.totals + i * kPatchTotals + term * kTileColumns, kPatchTotals);
      }
    }
  }

  void StorePatch(const Block& block, int index, const RowCursor& patch, int column,
                  const KernelArguments& arguments) const {
    const TensorView out = arguments.output;
    const auto [first, extent] = out.layout.items[patch.item];
    const int corner = first + 2 * patch.y * extent.width + 2 * patch.x;
    const int lines = std::min(2, extent.height - 2 * patch.y);
    const int pixels = std::min(2, extent.width - 2 * patch.x);
    const TensorView* residual = arguments.inputs.size() > 1 ? &arguments.inputs[1] : nullptr;
    const int32_t* totals = block.totals + index * kPatchTotals;
    const float* scales = block.scales + index * kTerms;
    const int32_t* offsets = &weights_.offsets[column * kTerms];
    const float* weight_scales = &weights_.scales[column * kTerms];
    Floats largest = Zeros();
    for (int c = 0; c < kTileColumns; c += kLanes) {
      Floats m[kTerms];
      TESSERA_UNROLL
      for (int term = 0; term < kTerms; ++term) {
        const int i = term * kTileColumns + c;
        const Ints sum = hn::Sub(hn::LoadU(kInts, totals + i), hn::LoadU(kInts, offsets + i));
        m[term] = hn::Mul(hn::Mul(hn::ConvertTo(kFloats, sum), Load(weight_scales + i)),
                          Splat(scales[term]));
      }
      TESSERA_UNROLL
      for (int i = 0; i < 4; ++i) TransformOutput(m[i], m[i + 4], m[i + 8], m[i + 12]);
      TransformOutput(m[0], m[1], m[2], m[3]);
      TransformOutput(m[4], m[5], m[6], m[7]);
      TESSERA_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (i / 2 >= lines || i % 2 >= pixels) continue;
        const int row = corner + i / 2 * extent.width + i % 2;
        Floats y = hn::Add(m[i / 2 * 4 + i % 2], Load(&bias_[column + c]));
        if (residual != nullptr) y = hn::Add(y, Load(residual->row<float>(row) + column + c));
        y = hn::Max(Splat(floor_), y);
        largest = KeepLarger(largest, y);
        Store(y, out.row<float>(row) + column + c);
      }
    }
    if (out.maxima != nullptr) RaiseMagnitude(out.maxima[patch.item], largest);
  }

  Context& context_;
  PackedWeights weights_;
  std::vector<float> bias_;
  std::vector<float> zeros_;  // A pixel of the padding.
  float floor_;               // Stands for the activation.
};

}  // namespace

PreparedKernel PrepareWinograd(Context& context, const LinearOp& op) {
  TESSERA_ASSIGN_OR_RETURN(
      PackedWeights weights,
      PackWeights(context, {.weight = TransformFilters(op.weight)}, Quantization::kRotatedRows));
  return std::make_unique<WinogradKernel>(context, std::move(weights), op);
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
