// Linear ops and convolutions. A task multiplies a block of rows by some panels of weights. A
// convolution gathers its windows one block at a time, so they never leave the cache.
#include <type_traits>

#include "engine/backend/cpu/movement.h"
#include "engine/backend/cpu/simd/activations.h"
#include "engine/backend/cpu/simd/kernels.h"
#include "engine/backend/cpu/simd/panel_product.h"
#include "engine/backend/cpu/simd/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

constexpr int kShortBlockRows = 4 * kTileRows;

struct Tile {
  int first_row;
  int rows;
  int first_column;
  int columns;
  const float* row_scales;
};

HWY_INLINE void PrefetchRows(const TensorView& x, int first_row, int first_column) {
  if (first_row + kTileRows > x.rows() || first_column >= x.channels) return;
  const float* first = x.row<float>(first_row) + first_column;
  const ptrdiff_t stride = x.stride;
  TESSERA_UNROLL
  for (int r = 0; r < kTileRows; ++r) {
    TESSERA_UNROLL
    for (int c = 0; c < kTileColumns; c += 16) {
      __builtin_prefetch(first + r * stride + c, 0, 2);
    }
  }
}

// Turns a tile's sums into results, and returns their largest magnitudes by lane.
template <Activation kActivation, typename Total>
__attribute__((flatten)) Floats Epilogue(const Total* totals, const Tile& tile,
                                         const PackedWeights& weights,
                                         const KernelArguments& arguments) {
  // Locals, since the compiler must assume that a vector store changes anything else.
  const TensorView* residual = arguments.inputs.size() > 1 ? &arguments.inputs[1] : nullptr;
  const int rows = tile.rows;
  const int first_column = tile.first_column;
  const float* row_scales = tile.row_scales;
  float* out = arguments.output.row<float>(tile.first_row) + first_column;
  const ptrdiff_t out_stride = arguments.output.stride;
  Floats largest = Zeros();
  const auto finish = [&](const auto& add_residual) {
    ForEachVector(tile.columns, [&](auto at) {
      const Floats bias = Load(&weights.bias[first_column + at.index]);
      Floats scale = Zeros();
      Ints offset = hn::Zero(kInts);
      if constexpr (!std::is_same_v<Total, float>) {
        scale = Load(&weights.scales[first_column + at.index]);
        offset = hn::LoadU(kInts, &weights.offsets[first_column + at.index]);
      }
      Floats column_largest = Zeros();
      TESSERA_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        if (r == rows) break;
        const Total* total = totals + r * kTileColumns + at.index;
        Floats y;
        if constexpr (std::is_same_v<Total, float>) {
          y = hn::Add(Load(total), bias);
        } else {
          const Floats sum = hn::ConvertTo(kFloats, hn::Sub(hn::LoadU(kInts, total), offset));
          y = hn::MulAdd(sum, hn::Mul(Splat(row_scales[r]), scale), bias);
        }
        y = Activate<kActivation>(add_residual(y, at, r));
        column_largest = KeepLarger(column_largest, y);
        at.Store(y, out + r * out_stride);
      }
      largest = KeepLarger(largest, at.Or(column_largest, Zeros()));
    });
  };
  if (residual == nullptr) {
    finish([](Floats y, auto /*at*/, int /*r*/) { return y; });
    return largest;
  }
  finish([added = residual->row<float>(tile.first_row), stride = ptrdiff_t{residual->stride},
          broadcast = residual->channels == 1, first_column](Floats y, auto at, int r) {
    return hn::Add(
        y, broadcast ? Splat(added[r * stride]) : at.Load(added + r * stride + first_column));
  });
  return largest;
}

template <typename Dot>
class Product final : public Kernel {
 public:
  Product(Context& context, PackedWeights weights, Activation activation, const Window& window,
          Quantization input)
      : context_(context), weights_(std::move(weights)), window_(window), input_(input) {
    WithActivation(activation,
                   [&]<Activation kActivation>() { epilogue_ = Epilogue<kActivation, Total>; });
  }

  void Run(const KernelArguments& arguments) override {
    const TensorView& out = arguments.output;
    if (out.maxima != nullptr) std::fill_n(out.maxima, out.layout.items.size(), 0.0F);
    ForEachPanelRange(
        context_, out.rows(), MostBlockRows(out.rows()), out.channels,
        [&](const PanelRange& range, Scratch& scratch) { RunRange(range, arguments, scratch); });
  }

 private:
  using Input = Dot::Input;
  using Weight = std::conditional_t<std::is_same_v<Input, float>, float, int8_t>;
  using Total = Dot::Total;
  static constexpr bool kFloat = std::is_same_v<Input, float>;
  static constexpr bool kWidened = std::is_same_v<Input, int16_t>;

  struct Block {
    int first_row;
    int rows;
    const Input* inputs;
    ptrdiff_t stride;
    const float* scales;
  };

  void RunRange(const PanelRange& range, const KernelArguments& arguments, Scratch& scratch) const {
    const Block block = LoadBlock(arguments, range.first_row, range.rows, scratch);
    Floats largest = Zeros();
    for (int column = range.begin; column < range.end; column += kTileColumns) {
      largest = KeepLarger(largest, MultiplyPanel(block, column, arguments));
    }
    if (arguments.output.maxima == nullptr) return;
    TensorView written = arguments.output;
    const RowCursor first(written.layout, range.first_row);
    if (first.row_in_item() + range.rows <= first.extent().rows()) {
      RaiseMagnitude(written.maxima[first.item], largest);
      return;
    }
    // The block holds several items, whose magnitudes have to be told apart.
    written.data += range.begin * sizeof(float);
    written.channels = range.end - range.begin;
    RaiseMaxima(written, range.first_row, range.first_row + range.rows, written.maxima);
  }

  // If all the weights stay in cache, short blocks write the result in order. If not, blocks are as
  // tall as the cache allows, since each one reads the weights from further away again.
  int MostBlockRows(int rows) const {
    const size_t weight_bytes = sizeof(Weight) * weights_.depth * weights_.outputs;
    const int fitting = kResidentBytes / static_cast<int>(sizeof(Input) * weights_.depth);
    if (weight_bytes <= kResidentBytes && rows > 16 * kTileRows) return kShortBlockRows;
    return std::clamp(fitting, 8 * kTileRows, 48 * kTileRows);
  }

  // The rows as the tiles read them: in place if they can be, or else in the scratch memory.
  Block LoadBlock(const KernelArguments& arguments, int first_row, int rows,
                  Scratch& scratch) const {
    const TensorView& x = arguments.inputs[0];
    const bool scaled_by_item = !kFloat && input_ != Quantization::kRotatedRows;
    const bool windowed = window_ != Window();
    const size_t element = kFloat ? sizeof(float) : 1;
    const Pixels pixels{x.data, element * x.channels, element * (kFloat ? x.stride : x.channels),
                        x.layout};

    // An odd number of cache lines keeps a tile's rows out of each other's cache sets.
    const size_t row_bytes = RoundUp(sizeof(Input) * weights_.depth, 64) | 64U;
    const size_t scale_bytes = RoundUp(sizeof(float) * rows, 64);
    auto* memory = scratch.Get<std::byte>(scale_bytes + (rows + 1) * row_bytes);
    auto* scales = reinterpret_cast<float*>(memory);
    std::byte* copies = memory + scale_bytes;

    const bool copied = windowed || kWidened;
    const Block block{
        first_row, rows,
        reinterpret_cast<const Input*>(copied ? copies : pixels.data + first_row * pixels.stride),
        static_cast<ptrdiff_t>((copied ? row_bytes : pixels.stride) / sizeof(Input)),
        scaled_by_item || kFloat ? scales : x.scales + first_row};
    if ((!copied && !scaled_by_item) || scratch.holds == first_row) return block;

    scratch.holds = first_row;
    RowCursor at(arguments.output.layout, first_row);
    if (!copied && at.row_in_item() + rows <= at.extent().rows()) {
      std::fill_n(scales, rows, x.scales[at.item]);
      return block;
    }
    for (int r = 0; r < rows; ++r, at.Advance()) {
      if (scaled_by_item) scales[r] = x.scales[at.item];
      std::byte* copy = copies + r * row_bytes;
      const std::byte* source = pixels.data + at.row * pixels.stride;
      if (windowed) {
        std::byte* gathered = kWidened ? copies + rows * row_bytes : copy;
        CopyWindow(pixels, window_, at, static_cast<std::byte>(kFloat ? 0 : ZeroPoint(input_)),
                   gathered);
        source = gathered;
      }
      if (kWidened) Widen(source, reinterpret_cast<int16_t*>(copy));
    }
    return block;
  }

  // Rounds the count up to 16, for which an int8 value always has room.
  void Widen(const std::byte* from, int16_t* to) const {
    const hn::CappedTag<int16_t, 16> halves;
    const hn::Rebind<uint8_t, decltype(halves)> bytes;
    for (int i = 0, depth = weights_.depth; i < depth; i += static_cast<int>(hn::Lanes(halves))) {
      const auto narrow = hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from) + i);
      hn::StoreU(hn::PromoteTo(halves, narrow), halves, to + i);
    }
  }

  Floats MultiplyPanel(const Block& block, int first_column,
                       const KernelArguments& arguments) const {
    Floats largest = Zeros();
    const Panel<Weight> panel = PanelOf<Weight>(weights_, first_column);
    Prefetch prefetch = PrefetchFor<Dot>(panel, block.rows);
    alignas(64) Total totals[kTileRows * kTileColumns];
    for (int r = 0; r < block.rows; r += kTileRows) {
      const int rows = std::min(kTileRows, block.rows - r);
      // Short products outrun memory, so the epilogue's lines are fetched a block early.
      if (block.rows <= kShortBlockRows) {
        PrefetchRows(arguments.inputs.size() > 1 ? arguments.inputs[1] : arguments.output,
                     block.first_row + r + block.rows, first_column);
      }
      MultiplyRows<Dot>(block.inputs + r * block.stride, block.stride, rows, panel, prefetch,
                        totals, kTileColumns);
      const Tile tile{block.first_row + r, rows, first_column, panel.columns, block.scales + r};
      largest = KeepLarger(largest, epilogue_(totals, tile, weights_, arguments));
    }
    return largest;
  }

  Context& context_;
  PackedWeights weights_;
  Window window_;
  Quantization input_;
  Floats (*epilogue_)(const Total*, const Tile&, const PackedWeights&, const KernelArguments&);
};

}  // namespace

PreparedKernel PrepareProduct(Context& context, const LinearOp& op, const Window& window,
                              Quantization input) {
  TESSERA_ASSIGN_OR_RETURN(PackedWeights weights, PackWeights(context, op, input));
  if (input == Quantization::kNone) {
    return std::make_unique<Product<FloatDot>>(context, std::move(weights), op.activation, window,
                                               input);
  }
  return std::make_unique<Product<Int8Dot>>(context, std::move(weights), op.activation, window,
                                            input);
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
