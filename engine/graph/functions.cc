#include "engine/graph/functions.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <numeric>
#include <utility>

namespace tessera {
namespace {

// Fails the builder unless `condition` holds.
template <typename... Pieces>
void Require(Value x, bool condition, const Pieces&... message) {
  if (!condition) x.builder->Fail(InvalidArgument(message...));
}

bool Divides(int divisor, int value) { return divisor > 0 && value % divisor == 0; }

// Every operand is float32, but for the last one of an op that takes indices.
Value AddNode(Op op, std::initializer_list<Value> inputs, LayoutId layout, int channels,
              std::string name = {}) {
  const bool indexed = std::holds_alternative<EmbedOp>(op) || std::holds_alternative<GatherOp>(op);
  Node node{.name = std::move(name), .op = std::move(op), .layout = layout, .channels = channels};
  for (const Value& input : inputs) {
    const bool is_index = indexed && &input == std::prev(inputs.end());
    const ElementType type = input.builder->node(input).type;
    Require(input,
            is_index ? type == ElementType::kInt32 && input.channels() == 1
                     : type == ElementType::kFloat32,
            OpName(node.op), " needs ", is_index ? "int32 indices" : "float32 operands");
    node.inputs.push_back(input.operand);
  }
  return inputs.begin()->builder->Add(std::move(node));
}

Value AddLike(Op op, Value x, std::string name = {}) {
  return AddNode(std::move(op), {x}, x.layout(), x.channels(), std::move(name));
}

void RequireSameRows(const char* op, Value a, Value b) {
  Require(a, a.layout() == b.layout(), op, ": the operands have different row layouts");
}

void RequireSameChannels(const char* op, Value a, Value b) {
  Require(a, a.channels() == b.channels(), op, ": the operands have ", a.channels(), " and ",
          b.channels(), " channels");
}

void RequirePerChannel(const std::string& what, Value x, const std::vector<float>& values) {
  Require(x, std::cmp_equal(values.size(), x.channels()), what, " has ", values.size(),
          " values for ", x.channels(), " channels");
}

void RequireFits(const LinearOp& op, Value x, int taps, const std::string& name) {
  const int64_t inputs = int64_t{x.channels()} * taps;
  Require(x, op.weight.columns() == inputs, "Linear ", name, ": the weight has ",
          op.weight.columns(), " columns for ", inputs, " inputs");
  Require(x, op.bias.empty() || std::cmp_equal(op.bias.size(), op.weight.rows()), "Linear ", name,
          ": the bias has ", op.bias.size(), " values for ", op.weight.rows(), " outputs");
}

Value Binary(BinaryOp::Kind kind, Value a, Value b) {
  RequireSameRows("Binary", a, b);
  RequireSameChannels("Binary", a, b);
  return AddNode(BinaryOp{.kind = kind}, {a, b}, a.layout(), a.channels());
}

Value CountingFrom(Builder& builder, LayoutId layout, int first) {
  return builder.ComputedInts(layout, [first](const ItemContext&, std::span<int32_t> out) {
    std::iota(out.begin(), out.end(), first);
  });
}

NormOp ReadNorm(const Scope& s, int channels, float epsilon, bool centered) {
  return {.centered = centered,
          .epsilon = epsilon,
          .gain = s.ReadVector("weight", channels),
          .bias = centered ? s.ReadVector("bias", channels) : std::vector<float>()};
}

// The number of heads, after checking that there is a whole number of them.
int CountHeads(const char* op, Value x, int head_dim) {
  const bool valid = Divides(head_dim, x.channels()) && head_dim <= kMaxHeadDim;
  Require(x, valid, op, ": heads of ", head_dim, " channels must divide ", x.channels(),
          " and be at most ", kMaxHeadDim);
  return valid ? x.channels() / head_dim : 1;
}

AttentionOp MakeAttention(Value queries, int kv_heads, int value_dim, AttentionOptions options) {
  const int heads = CountHeads("Attention", queries, options.head_dim);
  Require(queries, Divides(kv_heads, heads), "Attention: ", kv_heads, " key heads do not divide ",
          heads, " query heads");
  Require(queries, options.window == 0 || options.causal, "Attention: a window needs causality");
  const int biases = static_cast<int>(options.relative_bias.size());
  Require(queries, biases == 0 || (Divides(heads, biases) && biases / heads % 2 == 1),
          "Attention: ", biases, " biases are not an odd number for each of ", heads, " heads");
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_dim = options.head_dim,
          .value_dim = value_dim,
          .scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(options.head_dim))),
          .causal = options.causal,
          .window = options.window,
          .soft_cap = options.soft_cap,
          .relative_bias = std::move(options.relative_bias)};
}

}  // namespace

Value Embed(Matrix table, Value ids) {
  const int channels = table.columns();
  return AddNode(EmbedOp{std::move(table)}, {ids}, ids.layout(), channels);
}

Value Embed(const Scope& s, Value ids) {
  const Matrix table = s.ReadMatrix("weight");
  return AddNode(EmbedOp{table}, {ids}, ids.layout(), table.columns(), s.path());
}

Value Constant(Builder& builder, Matrix rows, Extent extent) {
  const Value ids = CountingFrom(builder, builder.Fixed(extent), 0);
  Require(ids, rows.rows() == int64_t{extent.height} * extent.width, "Constant: ", rows.rows(),
          " rows do not fill a grid of ", extent.height, "x", extent.width);
  return Embed(std::move(rows), ids);
}

Value Positions(Builder& builder, LayoutId layout, int offset) {
  return builder.ComputedInts(layout, [offset](const ItemContext& item, std::span<int32_t> out) {
    std::iota(out.begin(), out.end(), item.first_position + offset);
  });
}

Value Gather(Value x, Value indices) {
  return AddNode(GatherOp{}, {x, indices}, indices.layout(), x.channels());
}

Value FirstRow(Value x) { return RowsFrom(x, 0, x.builder->Fixed({1, 1})); }

Value LastRow(Value x) {
  const auto last = [layout = x.layout()](const ItemContext& item, std::span<int32_t> out) {
    out[0] = item.extents[layout].rows() - 1;
  };
  return Gather(x, x.builder->ComputedInts(x.builder->Fixed({1, 1}), last));
}

Value RowsFrom(Value x, int first, LayoutId layout) {
  return Gather(x, CountingFrom(*x.builder, layout, first));
}

Value Broadcast(Value x, LayoutId layout) {
  const auto zeros = [](const ItemContext&, std::span<int32_t> out) { std::ranges::fill(out, 0); };
  return Gather(x, x.builder->ComputedInts(layout, zeros));
}

Value ConcatRows(Value a, Value b) {
  RequireSameChannels("ConcatRows", a, b);
  const LayoutId layout = a.builder->AddLayout(JoinedLayout{a.layout(), b.layout()});
  return AddNode(ConcatOp{ConcatOp::Axis::kRows}, {a, b}, layout, a.channels());
}

Value ConcatChannels(Value a, Value b) {
  RequireSameRows("ConcatChannels", a, b);
  return AddNode(ConcatOp{ConcatOp::Axis::kChannels}, {a, b}, a.layout(),
                 a.channels() + b.channels());
}

Value Slice(Value x, int first_channel, int channels) {
  const bool valid = first_channel >= 0 && channels > 0 && channels <= x.channels() - first_channel;
  Require(x, valid, "Slice: ", channels, " channels from ", first_channel, " are not among ",
          x.channels());
  if (!valid) return x;
  return {x.builder, {x.operand.node, x.operand.first_channel + first_channel, channels}};
}

LinearOp ReadLinear(const Scope& s, int inputs) {
  LinearOp op{.weight = s.ReadMatrix("weight", Scope::kAny, inputs), .keep_float = s.keep_float()};
  if (s.biased()) op.bias = s.ReadVector("bias", op.weight.rows());
  return op;
}

Value Linear(LinearOp op, Value x, std::string name) {
  RequireFits(op, x, 1, name);
  const int outputs = op.weight.rows();
  return AddNode(std::move(op), {x}, x.layout(), outputs, std::move(name));
}

Value Linear(const Scope& s, Value x) { return Linear(ReadLinear(s, x.channels()), x, s.path()); }

Value Conv(LinearOp op, Value x, const Window& window, std::string name) {
  const LayoutId layout = x.builder->Windowed(x.layout(), window);
  RequireFits(op, x, window.taps(), name);
  const int outputs = op.weight.rows();
  return AddNode(ConvOp{std::move(op), window}, {x}, layout, outputs, std::move(name));
}

Value Conv(const Scope& s, Value x, const Window& window) {
  LinearOp op = ReadLinear(s, x.channels() * window.taps());
  op.weight = op.weight.TransposeWithinRows(x.channels());
  return Conv(std::move(op), x, window, s.path());
}

Value DepthwiseConv(DepthwiseConvOp op, Value x, std::string name) {
  const LayoutId layout = x.builder->Windowed(x.layout(), op.window);
  RequirePerChannel("DepthwiseConv: the bias", x, op.bias);
  Require(x, std::cmp_equal(op.weight.size(), int64_t{op.window.taps()} * x.channels()),
          "DepthwiseConv: ", op.weight.size(), " weights do not fit ", x.channels(), " channels");
  return AddNode(std::move(op), {x}, layout, x.channels(), std::move(name));
}

Value DepthwiseConv(const Scope& s, Value x, const Window& window) {
  const int channels = x.channels();
  const Matrix stored = s.ReadMatrix("weight", channels, window.taps());
  if (!s.builder().ok()) return x;
  const Matrix flat(1, channels * window.taps(), stored.ReadAll());
  return DepthwiseConv(
      {.weight = flat.TransposeWithinRows(channels).ReadAll(),
       .bias = s.biased() ? s.ReadVector("bias", channels) : std::vector<float>(channels),
       .window = window},
      x, s.path());
}

Value Unfold(Value x, const Window& window) {
  const LayoutId layout = x.builder->Windowed(x.layout(), window);
  return AddNode(UnfoldOp{window}, {x}, layout, x.channels() * window.taps());
}

Value MaxPool(Value x, const Window& window) {
  return AddNode(MaxPoolOp{window}, {x}, x.builder->Windowed(x.layout(), window), x.channels());
}

Value Resize(Value x, LayoutId layout, ResizeOp::Filter filter) {
  return layout == x.layout() ? x : AddNode(ResizeOp{filter}, {x}, layout, x.channels());
}

Value Norm(NormOp op, Value x, std::string name) {
  RequirePerChannel("Norm: the gain", x, op.gain);
  if (!op.bias.empty()) RequirePerChannel("Norm: the bias", x, op.bias);
  Require(x, Divides(op.groups, x.channels()), "Norm: ", op.groups, " groups do not divide ",
          x.channels(), " channels");
  return AddLike(std::move(op), x, std::move(name));
}

Value LayerNorm(const Scope& s, Value x, float epsilon) {
  return Norm(ReadNorm(s, x.channels(), epsilon, /*centered=*/true), x, s.path());
}

Value RmsNorm(const Scope& s, Value x, float epsilon) {
  return Norm(ReadNorm(s, x.channels(), epsilon, /*centered=*/false), x, s.path());
}

Value GroupNorm(const Scope& s, Value x, int groups, float epsilon) {
  NormOp op = ReadNorm(s, x.channels(), epsilon, /*centered=*/true);
  op.span = Span::kItem;
  op.groups = groups;
  return Norm(std::move(op), x, s.path());
}

AffineOp ReadBatchNorm(const Scope& s, int channels, float epsilon) {
  std::vector<float> scale = s.ReadVector("weight", channels);
  std::vector<float> shift = s.ReadVector("bias", channels);
  const std::vector<float> mean = s.ReadVector("running_mean", channels);
  const std::vector<float> variance = s.ReadVector("running_var", channels);
  for (size_t c = 0; c < scale.size(); ++c) {
    scale[c] /= std::sqrt(variance[c] + epsilon);
    shift[c] -= mean[c] * scale[c];
  }
  return {.scale = std::move(scale), .shift = std::move(shift)};
}

Value BatchNorm(const Scope& s, Value x, float epsilon) {
  AffineOp op = ReadBatchNorm(s, x.channels(), epsilon);
  return Affine(x, std::move(op.scale), std::move(op.shift));
}

Value Affine(Value x, std::vector<float> scale, std::vector<float> shift) {
  if (shift.empty()) shift.resize(scale.size());
  RequirePerChannel("Affine: the scale", x, scale);
  RequirePerChannel("Affine: the shift", x, shift);
  return AddLike(AffineOp{std::move(scale), std::move(shift)}, x);
}

Value Activate(Value x, Activation activation) {
  return activation == Activation::kNone ? x : AddLike(UnaryOp{activation}, x);
}

Value operator+(Value a, Value b) { return Binary(BinaryOp::Kind::kAdd, a, b); }

Value operator*(Value a, Value b) { return Binary(BinaryOp::Kind::kMultiply, a, b); }

Value operator*(Value x, float factor) {
  if (factor == 1 || !x.builder->ok()) return x;
  return Affine(x, std::vector<float>(x.channels(), factor));
}

Value Mean(Value x) { return AddNode(MeanOp{}, {x}, x.builder->Fixed({1, 1}), x.channels()); }

Value Softmax(Value x, Span span) { return AddLike(SoftmaxOp{span}, x); }

Value Rope(Value x, Value angles, int head_dim) {
  RequireSameRows("Rope", x, angles);
  CountHeads("Rope", x, head_dim);
  Require(x, angles.channels() % 2 == 0 && angles.channels() <= head_dim,
          "Rope: ", angles.channels(), " cosines and sines do not fit heads of ", head_dim);
  return AddNode(RopeOp{head_dim}, {x, angles}, x.layout(), x.channels());
}

CacheSlot WriteCache(int cache, int layer, const KeysAndValues& kv, int head_dim) {
  RequireSameRows("KvWrite", kv.keys, kv.values);
  RequireSameChannels("KvWrite", kv.keys, kv.values);
  const CacheSlot slot{.cache = cache,
                       .layer = layer,
                       .heads = CountHeads("KvWrite", kv.keys, head_dim),
                       .head_dim = head_dim};
  AddNode(KvWriteOp{slot}, {kv.keys, kv.values}, kv.keys.layout(), 0);
  return slot;
}

Value Attention(Value queries, const KeysAndValues& kv, AttentionOptions options) {
  RequireSameRows("Attention", kv.keys, kv.values);
  const int kv_heads = CountHeads("Attention", kv.keys, options.head_dim);
  const int value_dim = kv.values.channels() / kv_heads;
  Require(queries, Divides(kv_heads, kv.values.channels()) && value_dim <= kMaxHeadDim,
          "Attention: ", kv.values.channels(), " value channels do not fit ", kv_heads, " heads");
  Require(queries, !options.causal || queries.layout() == kv.keys.layout(),
          "Attention: causal queries and keys have different row layouts");
  AttentionOp op = MakeAttention(queries, kv_heads, value_dim, std::move(options));
  const int channels = op.heads * value_dim;
  return AddNode(std::move(op), {queries, kv.keys, kv.values}, queries.layout(), channels);
}

Value Attention(Value queries, const CacheSlot& cached, AttentionOptions options) {
  Require(queries, cached.head_dim == options.head_dim, "Attention: the cache has heads of ",
          cached.head_dim, " channels, not ", options.head_dim);
  AttentionOp op = MakeAttention(queries, cached.heads, cached.head_dim, std::move(options));
  op.cache = cached;
  return AddLike(std::move(op), queries);
}

}  // namespace tessera
