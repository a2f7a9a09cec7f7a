#include "engine/devices/self_test.h"

#include <functional>
#include <random>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/graph/functions.h"
#include "engine/runtime/compare.h"

namespace tessera {
namespace {

// Bounds on a node's largest error, over its largest value. A wrong kernel is off by about 1.
constexpr float kSameSums = 1e-6F;  // Integer sums are exact; one float rounding may differ.
constexpr float kFloatRounding = 1e-4F;
// A value that sat at a tie has gone to the other int8, or operands were rounded to 8 bits.
constexpr float kByteRounding = 3e-2F;

// Runs checks until one fails.
class Checker {
 public:
  Checker(Backend& reference, Backend& candidate) : reference_(reference), candidate_(candidate) {}

  // Sets the items of the checks that follow.
  void UseItems(const std::vector<Extent>& extents, int channels) {
    items_.clear();
    for (const Extent extent : extents) {
      items_.push_back({HostTensor::OfFloats(Random(extent.rows() * channels), extent, channels)});
    }
  }

  void Float(std::string_view name, const std::function<Value(Value)>& model) {
    Check(Cat(name, " in float32"), Precision::kFloat32, kFloatRounding, model);
  }
  void Int8(std::string_view name, float bound, const std::function<Value(Value)>& model) {
    Check(Cat(name, " in int8"), Precision::kInt8, bound, model);
  }
  void Both(std::string_view name, float int8_bound, const std::function<Value(Value)>& model) {
    Float(name, model);
    Int8(name, int8_bound, model);
  }

  // In [-2, 2).
  std::vector<float> Random(int count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random_() % 65536) / 16384 - 2;
    return values;
  }
  Matrix RandomMatrix(int rows, int columns) { return {rows, columns, Random(rows * columns)}; }
  LinearOp RandomLinear(int outputs, int inputs) {
    return {RandomMatrix(outputs, inputs), Random(outputs)};
  }
  NormOp RandomNorm(int channels, Span span, int groups) {
    return {true, span, groups, 1e-5F, Random(channels), Random(channels)};
  }

  absl::StatusOr<std::vector<std::string>> Finish() {
    TESSERA_RETURN_IF_ERROR(status_);
    return std::move(passed_);
  }

 private:
  void Check(std::string name, Precision precision, float bound,
             const std::function<Value(Value)>& model) {
    if (!status_.ok()) return;
    if (const absl::Status status = Compare(precision, bound, model); !status.ok()) {
      status_ =
          WithContext(status, Cat(candidate_.description(), " failed the self-test of ", name));
    }
    passed_.push_back(std::move(name));
  }

  absl::Status Compare(Precision precision, float bound, const std::function<Value(Value)>& model) {
    Builder builder;
    const Value result = model(builder.Input(ElementType::kFloat32, items_[0][0].channels()));
    TESSERA_ASSIGN_OR_RETURN(const Graph graph, builder.Finish({result}));
    TESSERA_ASSIGN_OR_RETURN(const std::vector<NodeDifference> differences,
                             CompareBackends(graph, items_, reference_, candidate_, {precision}));
    TESSERA_CHECK(!differences.empty());
    for (const NodeDifference& difference : differences) {
      if (difference.relative_error <= bound) continue;
      return absl::InternalError(Cat("node ", difference.node, " differs from the CPU's by ",
                                     difference.relative_error, " of its range, where ", bound,
                                     " is allowed"));
    }
    return absl::OkStatus();
  }

  Backend& reference_;
  Backend& candidate_;
  std::minstd_rand random_;
  std::vector<std::vector<HostTensor>> items_;
  std::vector<std::string> passed_;
  absl::Status status_;
};

void CheckValues(Checker& c) {
  c.UseItems({{1, 1}, {1, 19}}, 48);
  c.Float("Embed", [&](Value x) {
    return Embed(c.RandomMatrix(19, 37), Positions(*x.builder, x.layout()));
  });
  c.Float("Gather", LastRow);
  c.Float("Concat", [](Value x) {
    const Value rows = ConcatRows(Slice(x, 0, 21), Slice(x, 21, 21));
    return ConcatChannels(Slice(rows, 7, 9), rows);
  });
  c.Float("Affine", [&](Value x) { return Affine(x, c.Random(48), c.Random(48)); });
  c.Float("Unary", [](Value x) {
    Value all = Activate(x, Activation::kRelu);
    for (const Activation activation : {Activation::kGelu, Activation::kGeluTanh, Activation::kSilu,
                                        Activation::kSigmoid, Activation::kTanh}) {
      all = ConcatChannels(all, Activate(x, activation));
    }
    return all;
  });
  c.Float("Binary", [](Value x) { return Activate(x, Activation::kSilu) * x + x; });
  c.Float("Rope", [](Value x) { return Rope(Slice(x, 0, 36), Slice(x, 40, 8), 12); });
}

void CheckGrids(Checker& c) {
  c.UseItems({{9, 7}, {4, 11}}, 20);
  const Window window{.size = 3, .stride = 2, .padding = 1};
  c.Float("Unfold", [&](Value x) { return Unfold(x, window); });
  c.Float("MaxPool", [&](Value x) { return MaxPool(x, window); });
  c.Float("DepthwiseConv",
          [&](Value x) { return DepthwiseConv({c.Random(9 * 20), c.Random(20), window}, x); });
  c.Float("Resize", [](Value x) {
    const LayoutId grid = x.builder->Fixed({13, 5});
    return Resize(x, grid, ResizeOp::Filter::kNearest) +
           Resize(x, grid, ResizeOp::Filter::kBilinear) +
           Resize(x, grid, ResizeOp::Filter::kBicubic);
  });
}

void CheckStatistics(Checker& c) {
  c.UseItems({{1, 3}, {1, 6}}, 384);
  c.Float("Norm of rows", [&](Value x) { return Norm(c.RandomNorm(384, Span::kRow, 1), x); });
  c.Float("Softmax of rows", [](Value x) { return Softmax(x, Span::kRow); });
  c.UseItems({{1, 3}, {15, 20}}, 12);
  c.Float("Norm of items", [&](Value x) { return Norm(c.RandomNorm(12, Span::kItem, 3), x); });
  c.Float("Softmax of items", [](Value x) { return Softmax(x, Span::kItem); });
  c.Float("Mean", Mean);
}

void CheckProducts(Checker& c) {
  const auto linear = [&](Value x) { return Linear(c.RandomLinear(70, x.channels()), x); };
  c.UseItems({{1, 1}}, 384);
  c.Both("Linear of one row", kSameSums, linear);
  c.UseItems({{1, 5}, {1, 66}}, 384);
  c.Both("Linear", kSameSums,
         [&](Value x) { return linear(Slice(x, 1, 100)) + linear(x) + Slice(x, 3, 70); });
  c.Int8("Norm that rounds", kByteRounding,
         [&](Value x) { return linear(Norm(c.RandomNorm(384, Span::kRow, 1), x)); });
  c.Int8("Binary that rounds", kByteRounding,
         [&](Value x) { return linear(Activate(x, Activation::kSilu) * x); });

  const auto convolutions = [&](Value x, const Window& window) {
    const int inputs = window.taps() * x.channels();
    return Conv(c.RandomLinear(65, inputs), x, window) +
           Conv(c.RandomLinear(65, inputs), Activate(x, Activation::kRelu), window);
  };
  c.UseItems({{9, 7}, {12, 17}}, 20);
  c.Both("Conv", kSameSums,
         [&](Value x) { return convolutions(x, {.size = 3, .stride = 2, .padding = 1}); });
  // Enough rows for 200 multiprocessors, since a GPU takes larger tiles once they fill it.
  c.UseItems({{159, 159}}, 3);
  c.Int8("Conv of many rows", kSameSums,
         [&](Value x) { return convolutions(x, {.size = 2, .padding = 1}); });
}

void CheckAttention(Checker& c, std::string_view name, int keys, int group,
                    const AttentionOptions& options) {
  const int width = options.head_dim;
  const auto kv = [&](Value x) -> KeysAndValues {
    return {Slice(x, group * width, width), Slice(x, (group + 1) * width, width)};
  };
  c.UseItems({{1, 3}, {1, keys}}, (group + 2) * width);
  c.Both(Cat("Attention ", name), kByteRounding,
         [&](Value x) { return Attention(Slice(x, 0, group * width), kv(x), options); });
  c.Both(Cat("KvWrite and cached Attention ", name), kByteRounding, [&](Value x) {
    return Attention(Slice(x, 0, group * width), WriteCache(kSelfCache, 0, kv(x), width), options);
  });
}

}  // namespace

absl::StatusOr<std::vector<std::string>> SelfTest(Backend& backend) {
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> reference,
                           MakeCpuBackend({.threads = 1, .instruction_set = "portable"}));
  Checker c(*reference, backend);
  CheckValues(c);
  CheckGrids(c);
  CheckStatistics(c);
  CheckProducts(c);
  CheckAttention(c, "over several runs", kAttentionRun + 20, 1,
                 {.head_dim = 12, .causal = true, .window = 100, .relative_bias = c.Random(11)});
  CheckAttention(c, "with grouped heads", 70, 3, {.head_dim = 64, .causal = true, .soft_cap = 3});
  CheckAttention(c, "with the widest heads", 40, 1, {.head_dim = kMaxHeadDim});
  return c.Finish();
}

}  // namespace tessera
