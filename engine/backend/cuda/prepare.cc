#include "engine/backend/cuda/prepare.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

namespace tessera::gpu {
namespace {

static_assert(sizeof(Item) == sizeof(ItemRows) &&
              offsetof(Item, extent) == offsetof(ItemRows, extent));
static_assert(sizeof(CachedItem) == sizeof(CacheItem) &&
              offsetof(CachedItem, length) == offsetof(CacheItem, length));

constexpr size_t kUploadChunkBytes = 4 << 20;

Items ItemsOf(const RowsView& layout) {
  return {reinterpret_cast<const Item*>(layout.device_items),
          static_cast<int>(layout.items.size())};
}

Floats FloatsOf(const TensorView& view) {
  return {view.row<float>(0), view.rows(), view.channels, view.stride, ItemsOf(view.layout)};
}

Bytes BytesOf(const TensorView& view) {
  return {view.row<int8_t>(0), view.scales, view.rows(), view.stride, ItemsOf(view.layout)};
}

// A kernel's arguments, in the forms that launchers take.
struct Call : KernelArguments {
  Stream& stream;

  Floats in(size_t index) const {
    return index < inputs.size() ? FloatsOf(inputs[index]) : Floats();
  }
  Floats out() const { return FloatsOf(output); }
  Bytes rounded_out() const { return BytesOf(output); }

  // The size of the first input's largest item.
  int MostRows() const {
    int most = 0;
    for (const ItemRows& item : inputs[0].layout.items) most = std::max(most, item.extent.rows());
    return most;
  }

  PagedCache Cache(const CacheSlot& slot, const Rotation& rotation) const {
    const CacheView& view = caches[slot.cache];
    return {view.pool, reinterpret_cast<const CachedItem*>(view.device_items), view.device_pages,
            slot, rotation};
  }
};

class LaunchingKernel final : public Kernel {
 public:
  LaunchingKernel(Stream& stream, std::function<void(const Call&)> launch)
      : stream_(stream), launch_(std::move(launch)) {}

  void Run(const KernelArguments& arguments) override {
    stream_.Bind();
    launch_({arguments, stream_});
  }

 private:
  Stream& stream_;
  std::function<void(const Call&)> launch_;
};

// A row of a matrix as the device wants it: equal parts, each padded with zeros.
struct RowPadding {
  int parts;
  int padded_part;

  int width() const { return parts * padded_part; }

  void Read(const Matrix& matrix, int row, float* out) const {
    const int part = matrix.columns() / parts;
    matrix.ReadRow(row, std::span(out, width()));
    if (part == padded_part) return;
    for (int i = parts - 1; i >= 0; --i) {
      std::memmove(out + i * padded_part, out + i * part, sizeof(float) * part);
      std::fill(out + i * padded_part + part, out + (i + 1) * padded_part, 0.0F);
    }
  }
};

using Prepared = absl::StatusOr<std::unique_ptr<Kernel>>;

// Has a case for each op.
class Preparer {
 public:
  Preparer(const Context& context, const Graph& graph, const Node& node)
      : context_(context), graph_(graph), node_(node) {}

  Prepared operator()(const InputOp& /*op*/) const { return nullptr; }

  Prepared operator()(const EmbedOp& op) const {
    TESSERA_ASSIGN_OR_RETURN(const Constant table, UploadMatrix(op.table, op.table.columns()));
    return Make([table](const Call& c) {
      Embed(c.stream, Data<float>(table), c.inputs[0].row<int32_t>(0), c.inputs[0].stride, c.out());
    });
  }

  Prepared operator()(const GatherOp& /*op*/) const {
    return Make([](const Call& c) {
      Gather(c.stream, c.in(0), c.inputs[1].row<int32_t>(0), c.inputs[1].stride, c.out());
    });
  }

  Prepared operator()(const ConcatOp& op) const {
    return Make([op](const Call& c) { Concat(c.stream, op.axis, c.in(0), c.in(1), c.out()); });
  }

  Prepared operator()(const UnfoldOp& op) const {
    return Make([op](const Call& c) { Unfold(c.stream, op.window, c.in(0), c.out()); });
  }

  Prepared operator()(const QuantizeOp& /*op*/) const {
    if (node_.quantization == Quantization::kRotatedRows) {
      return Make([rotation = RotationOf(node_.channels)](const Call& c) {
        RoundRows(c.stream, rotation, c.in(0), c.rounded_out());
      });
    }
    return Make([is_unsigned = node_.quantization == Quantization::kUnsignedItems](const Call& c) {
      RoundItems(c.stream, is_unsigned, c.in(0), c.MostRows(), c.rounded_out());
    });
  }

  Prepared operator()(const LinearOp& op) const { return Product(op, Window()); }
  Prepared operator()(const ConvOp& op) const { return Product(op.linear, op.window); }

  Prepared operator()(const DepthwiseConvOp& op) const {
    TESSERA_ASSIGN_OR_RETURN(const Constant weight, Upload(op.weight));
    TESSERA_ASSIGN_OR_RETURN(const Constant bias, Upload(op.bias));
    const DepthwiseFilter filter{Data<float>(weight), Data<float>(bias), op.window, op.activation};
    return Make([filter, weight, bias](const Call& c) {
      DepthwiseConv(c.stream, filter, c.in(0), c.out());
    });
  }

  Prepared operator()(const MaxPoolOp& op) const {
    return Make([op](const Call& c) { MaxPool(c.stream, op.window, c.in(0), c.out()); });
  }

  Prepared operator()(const ResizeOp& op) const {
    return Make([op](const Call& c) { Resize(c.stream, op.filter, c.in(0), c.in(1), c.out()); });
  }

  Prepared operator()(const NormOp& op) const {
    TESSERA_ASSIGN_OR_RETURN(const Constant gain, Upload(op.gain));
    TESSERA_ASSIGN_OR_RETURN(const Constant bias, Upload(op.bias));
    const NormWeights norm{Data<float>(gain), Data<float>(bias), op.centered, op.groups,
                           op.epsilon};
    return Make([norm, gain, bias, span = op.span, rounded = rounded(),
                 rotation = RotationOf(node_.channels)](const Call& c) {
      if (span == Span::kItem) {
        NormItems(c.stream, norm, c.in(0), c.MostRows(), c.out());
      } else if (rounded) {
        RoundNormRows(c.stream, norm, rotation, c.in(0), c.rounded_out());
      } else {
        NormRows(c.stream, norm, c.in(0), c.out());
      }
    });
  }

  Prepared operator()(const AffineOp& op) const {
    TESSERA_ASSIGN_OR_RETURN(const Constant scale, Upload(op.scale));
    TESSERA_ASSIGN_OR_RETURN(const Constant shift, Upload(op.shift));
    return Make([scale, shift](const Call& c) {
      Affine(c.stream, Data<float>(scale), Data<float>(shift), c.in(0), c.out());
    });
  }

  Prepared operator()(const UnaryOp& op) const {
    return Make([op](const Call& c) { Unary(c.stream, op.activation, c.in(0), c.out()); });
  }

  Prepared operator()(const BinaryOp& op) const {
    if (rounded()) {
      return Make([op, rotation = RotationOf(node_.channels)](const Call& c) {
        RoundBinary(c.stream, op, rotation, c.in(0), c.in(1), c.rounded_out());
      });
    }
    return Make([op](const Call& c) { Binary(c.stream, op, c.in(0), c.in(1), c.out()); });
  }

  Prepared operator()(const MeanOp& /*op*/) const {
    return Make([](const Call& c) { Mean(c.stream, c.in(0), c.MostRows(), c.out()); });
  }

  Prepared operator()(const SoftmaxOp& op) const {
    if (op.span == Span::kItem) {
      return Make([](const Call& c) { SoftmaxItems(c.stream, c.in(0), c.MostRows(), c.out()); });
    }
    return Make([](const Call& c) { SoftmaxRows(c.stream, c.in(0), c.out()); });
  }

  Prepared operator()(const RopeOp& op) const {
    return Make([op](const Call& c) { Rope(c.stream, op.head_dim, c.in(0), c.in(1), c.out()); });
  }

  Prepared operator()(const KvWriteOp& op) const {
    return Make([op, rotation = RotationOf(op.slot)](const Call& c) {
      KvWrite(c.stream, c.in(0), c.in(1), c.Cache(op.slot, rotation));
    });
  }

  Prepared operator()(const AttentionOp& op) const {
    TESSERA_ASSIGN_OR_RETURN(const Constant bias, Upload(op.relative_bias));
    const AttentionSettings settings{.heads = op.heads,
                                     .kv_heads = op.kv_heads,
                                     .head_dim = op.head_dim,
                                     .value_dim = op.value_dim,
                                     .scale = op.scale,
                                     .causal = op.causal,
                                     .window = op.window,
                                     .soft_cap = op.soft_cap,
                                     .relative_bias = Data<float>(bias),
                                     .bias_reach = op.bias_reach(),
                                     .allow_half = op.allow_half};
    const Rotation rotation = op.cache ? RotationOf(*op.cache) : Rotation();
    return Make([settings, bias, slot = op.cache, rotation](const Call& c) {
      Attention(c.stream, settings, c.in(0),
                {c.in(1), c.in(2), slot ? c.Cache(*slot, rotation) : PagedCache()}, c.out());
    });
  }

 private:
  bool rounded() const { return node_.type == ElementType::kInt8; }

  Rotation RotationOf(int width) const {
    return {context_.signs, RotationBlock(width), RotationNorm(RotationBlock(width))};
  }
  Rotation RotationOf(const CacheSlot& slot) const {
    return slot.type == ElementType::kInt8 ? RotationOf(slot.head_dim) : Rotation();
  }

  Prepared Make(std::function<void(const Call&)> launch) const {
    return std::make_unique<LaunchingKernel>(context_.stream, std::move(launch));
  }

  absl::StatusOr<Constant> Upload(std::span<const float> values) const {
    return UploadFloats(context_.backend, values);
  }

  static int ChunkRows(const RowPadding& padding) {
    return static_cast<int>(DivideUp(kUploadChunkBytes, sizeof(float) * padding.width()));
  }

  void UploadRows(const Matrix& matrix, const RowPadding& padding, int first, int count,
                  std::byte* to) const {
    const size_t width = padding.width();
    context_.backend.Upload(to, sizeof(float) * width * count, [&](std::byte* staged) {
      context_.backend.ParallelFor(count, [&](int row) {
        padding.Read(matrix, first + row, reinterpret_cast<float*>(staged) + row * width);
      });
    });
  }

  absl::StatusOr<Constant> UploadMatrix(const Matrix& matrix, int stride) const {
    const RowPadding padding{1, stride};
    const size_t row_bytes = sizeof(float) * stride;
    TESSERA_ASSIGN_OR_RETURN(Constant result, context_.backend.Allocate(row_bytes * matrix.rows()));
    for (int first = 0; first < matrix.rows(); first += ChunkRows(padding)) {
      UploadRows(matrix, padding, first, std::min(ChunkRows(padding), matrix.rows() - first),
                 result->data() + first * row_bytes);
    }
    return result;
  }

  // The device rounds the weights, with the kernel that rounds activations. Writes their scales to
  // `scales`.
  absl::StatusOr<Constant> UploadRounded(const Matrix& matrix, int taps, bool rotated,
                                         float* scales) const {
    Stream& stream = context_.stream;
    const RowPadding padding{taps, RoundUp(matrix.columns() / taps, kChannelMultiple)};
    const int width = padding.width();
    const size_t bytes = static_cast<size_t>(RoundUp(matrix.rows(), kChannelMultiple)) * width;
    TESSERA_ASSIGN_OR_RETURN(Constant result, context_.backend.Allocate(bytes));
    stream.Check(cudaMemsetAsync(result->data(), 0, bytes, stream.handle()), "cudaMemsetAsync");
    const Bytes all{.data = Data<int8_t>(result), .stride = width};
    for (int first = 0; first < matrix.rows(); first += ChunkRows(padding)) {
      const int count = std::min(ChunkRows(padding), matrix.rows() - first);
      std::byte* floats = stream.Scratch(sizeof(float) * width * count);
      UploadRows(matrix, padding, first, count, floats);
      RoundRows(stream, rotated ? RotationOf(matrix.columns()) : Rotation(),
                {reinterpret_cast<float*>(floats), count, width, width},
                {all.row(first), scales + first, count, width});
    }
    return result;
  }

  Prepared Product(const LinearOp& op, const Window& window) const {
    const Quantization input = graph_.Producer(node_.inputs[0]).quantization;
    const bool rotated = input == Quantization::kRotatedRows;
    TESSERA_CHECK(!rotated || window == Window());
    TESSERA_ASSIGN_OR_RETURN(const Constant bias, Upload(op.bias));
    Constant weight;
    Constant scales;
    if (input == Quantization::kNone) {
      TESSERA_ASSIGN_OR_RETURN(
          weight, UploadMatrix(op.weight, RoundUp(op.weight.columns(), kChannelMultiple)));
    } else {
      TESSERA_ASSIGN_OR_RETURN(scales, context_.backend.Allocate(sizeof(float) * op.weight.rows()));
      TESSERA_ASSIGN_OR_RETURN(
          weight, UploadRounded(op.weight, window.taps(), rotated, Data<float>(scales)));
    }
    return Make([weight, scales, bias, window, input, activation = op.activation,
                 blas = rotated ? context_.blas : nullptr](const Call& c) {
      const Epilogue epilogue{Data<float>(scales), Data<float>(bias), c.in(1), activation, c.out()};
      if (input == Quantization::kNone) {
        MultiplyFloat(c.stream, c.in(0), window, Data<float>(weight), epilogue);
      } else if (blas != nullptr) {
        blas->Multiply(BytesOf(c.inputs[0]), Data<int8_t>(weight), epilogue);
      } else {
        MultiplyInt8(c.stream, BytesOf(c.inputs[0]), input == Quantization::kUnsignedItems, window,
                     Data<int8_t>(weight), epilogue);
      }
    });
  }

  const Context& context_;
  const Graph& graph_;
  const Node& node_;
};

}  // namespace

absl::StatusOr<Constant> UploadFloats(Backend& backend, std::span<const float> values) {
  if (values.empty()) return Constant();
  TESSERA_ASSIGN_OR_RETURN(Constant result, backend.Allocate(values.size_bytes()));
  backend.Upload(result->data(), values.size_bytes(), [&](std::byte* staged) {
    std::memcpy(staged, values.data(), values.size_bytes());
  });
  return result;
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareNode(const Context& context, const Graph& graph,
                                                    const Node& node) {
  return std::visit(Preparer(context, graph, node), node.op);
}

}  // namespace tessera::gpu
