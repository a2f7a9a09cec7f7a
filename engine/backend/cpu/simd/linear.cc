// Linear ops and convolutions. A task multiplies a block of rows by some panels of weights. A
// convolution gathers its windows one block at a time, so they never leave the cache.
#include <type_traits>

#include "engine/backend/cpu/movement.h"
#include "engine/backend/cpu/simd/activations.h"
#include "engine/backend/cpu/simd/dot_products.h"
#include "engine/backend/cpu/simd/kernels.h"
#include "engine/backend/cpu/simd/packed_weights.h"
#include "engine/backend/cpu/simd/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

// What a core's second-level cache can be trusted to keep while other data streams through.
constexpr int kResidentBytes = 256 << 10;
constexpr int kTasksPerThread = 8;
constexpr int kShortBlockRows = 4 * kTileRows;

// How many tiles' prefetches cover one panel.
constexpr int kPrefetchShares = 4;

// Writes totals[kRows][kTileColumns]. Meanwhile one share of a panel, from `prefetch` on, is
// brought into cache.
template <typename Dot, int kRows, int kVectors, typename Weight>
HWY_NOINLINE void MultiplyTile(const typename Dot::Input* x, ptrdiff_t x_stride,
                               const Weight* panel, int depth, const Weight* prefetch,
                               typename Dot::Total* totals) {
  constexpr int kPerVector = kLanes * Dot::kStep;
  TileSums<Dot, kRows, kVectors> tile;
  const auto* end = x + depth;
  do {
    if constexpr (kRows > 2) {
      __builtin_prefetch(prefetch, 0, 2);
      prefetch += kTileVectors * kPerVector / kPrefetchShares;
    }
    tile.Step(x, x_stride, [&](int v) { return panel + v * kPerVector; });
    panel += kVectors * kPerVector;
  } while ((x += Dot::kStep) < end);
  tile.StoreTo(totals, kTileColumns);
}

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

// Turns a tile's sums into results.
template <Activation kActivation, typename Total>
__attribute__((flatten)) void Epilogue(const Total* totals, const Tile& tile,
                                       const PackedWeights& weights,
                                       const KernelArguments& arguments) {
  // Locals, since the compiler must assume that a vector store changes anything else.
  const TensorView* residual = arguments.inputs.size() > 1 ? &arguments.inputs[1] : nullptr;
  const int rows = tile.rows;
  const int first_column = tile.first_column;
  const float* row_scales = tile.row_scales;
  float* out = arguments.output.row<float>(tile.first_row) + first_column;
  const ptrdiff_t out_stride = arguments.output.stride;
  const auto finish = [&](const auto& add_residual) {
    ForEachVector(tile.columns, [&](auto at) {
      const Floats bias = Load(&weights.bias[first_column + at.index]);
      Floats scale = Zeros();
      Ints offset = hn::Zero(kInts);
      if constexpr (!std::is_same_v<Total, float>) {
        scale = Load(&weights.scales[first_column + at.index]);
        offset = hn::LoadU(kInts, &weights.offsets[first_column + at.index]);
      }
      for (int r = 0; r < rows; ++r) {
        const Total* total = totals + r * kTileColumns + at.index;
        Floats y;
        if constexpr (std::is_same_v<Total, float>) {
          y = hn::Add(Load(total), bias);
        } else {
          const Floats sum = hn::ConvertTo(kFloats, hn::Sub(hn::LoadU(kInts, total), offset));
          y = hn::MulAdd(sum, hn::Mul(Splat(row_scales[r]), scale), bias);
        }
        at.Store(Activate<kActivation>(add_residual(y, at, r)), out + r * out_stride);
      }
    });
  };
  if (residual == nullptr) {
    finish([](Floats y, auto /*at*/, int /*r*/) { return y; });
    return;
  }
  finish([added = residual->row<float>(tile.first_row), stride = ptrdiff_t{residual->stride},
          broadcast = residual->channels == 1, first_column](Floats y, auto at, int r) {
    return hn::Add(
        y, broadcast ? Splat(added[r * stride]) : at.Load(added + r * stride + first_column));
  });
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
    const int rows = arguments.output.rows();
    const int panels = DivideUp(weights_.outputs, kTileColumns);
    const int block_rows = BlockRows(rows);
    const int blocks = DivideUp(rows, block_rows);
    const int wanted_tasks = context_.threads() == 1 ? 1 : context_.threads() * kTasksPerThread;
    const int splits = std::min(panels, DivideUp(wanted_tasks, blocks));
    const TensorView& out = arguments.output;
    if (out.maxima != nullptr) std::fill_n(out.maxima, out.layout.items.size(), 0.0F);
    context_.ForEach(blocks * splits, [&](int task, Scratch& scratch) {
      const int first_row = task / splits * block_rows;
      const Block block =
          LoadBlock(arguments, first_row, std::min(block_rows, rows - first_row), scratch);
      const int split = task % splits;
      const int begin = panels * split / splits * kTileColumns;
      const int end = std::min(panels * (split + 1) / splits * kTileColumns, weights_.outputs);
      for (int column = begin; column < end; column += kTileColumns) {
        MultiplyPanel(block, column, arguments);
      }
      if (out.maxima == nullptr) return;
      TensorView written = out;
      written.data += begin * sizeof(float);
      written.channels = end - begin;
      RaiseMaxima(written, first_row, first_row + block.rows, out.maxima);
    });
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

  // If all the weights stay in cache, short blocks write the result in order. If not, blocks are as
  // tall as the cache allows, since each one reads the weights from further away again.
  int BlockRows(int rows) const {
    const size_t weight_bytes = sizeof(Weight) * weights_.depth * weights_.outputs;
    const int fitting = kResidentBytes / static_cast<int>(sizeof(Input) * weights_.depth);
    const int most = weight_bytes <= kResidentBytes && rows > 16 * kTileRows
                         ? kShortBlockRows
                         : std::clamp(fitting, 8 * kTileRows, 48 * kTileRows);
    return RoundUp(DivideUp(rows, DivideUp(rows, most)), kTileRows);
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

  void MultiplyPanel(const Block& block, int first_column, const KernelArguments& arguments) const {
    const size_t depth = weights_.depth;
    const Weight* panel =
        reinterpret_cast<const Weight*>(weights_.panels.get()) + first_column * depth;
    const int columns = std::min(kTileColumns, weights_.outputs - first_column);
    const bool last = first_column + columns == weights_.outputs;
    alignas(64) Total totals[kTileRows * kTileColumns];
    for (int r = 0, share = 0; r < block.rows; r += kTileRows, ++share) {
      const int rows = std::min(kTileRows, block.rows - r);
      // The first few tiles fetch the next panel, so that it does not stall on memory.
      const Weight* prefetch =
          last || share >= kPrefetchShares
              ? panel
              : panel + (kPrefetchShares + share) * depth * kTileColumns / kPrefetchShares;
      // The epilogue's lines are fetched during the product, or a block early if that is short.
      PrefetchRows(arguments.inputs.size() > 1 ? arguments.inputs[1] : arguments.output,
                   block.first_row + r + (block.rows <= kShortBlockRows ? block.rows : 0),
                   first_column);
      WithTileShape(rows, columns, [&]<int kRows, int kVectors>() {
        MultiplyTile<Dot, kRows, kVectors>(block.inputs + r * block.stride, block.stride, panel,
                                           weights_.depth, prefetch, totals);
      });
      epilogue_(totals, {block.first_row + r, rows, first_column, columns, block.scales + r},
                weights_, arguments);
    }
  }

  Context& context_;
  PackedWeights weights_;
  Window window_;
  Quantization input_;
  void (*epilogue_)(const Total*, const Tile&, const PackedWeights&, const KernelArguments&);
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
