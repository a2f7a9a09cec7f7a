#include "engine/passes/passes.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "engine/passes/memory_plan.h"
#include "engine/passes/vocabulary_head.h"
#include "gmock/gmock.h"
#include "tests/support/graphs/random_graphs.h"
#include "tests/support/graphs/slow_graph.h"

namespace tessera::testing {
namespace {

constexpr int kWidth = 16;

// The ops that have kernels, such as "Norm Linear".
std::string Ops(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    if (!std::holds_alternative<InputOp>(node.op)) names.emplace_back(OpName(node.op));
  }
  return absl::StrJoin(names, " ");
}

class PassesTest : public ::testing::Test {
 protected:
  Value Dense(Value x, int outputs = kWidth) {
    return Linear(random.Layer(outputs, x.channels()), x);
  }
  Value Normed(Value x) { return Norm(random.Norm(x.channels()), x); }
  Value Scaled(Value x) {
    return Affine(x, random.Vector(x.channels()), random.Vector(x.channels()));
  }

  Value Block(Value x, bool causal) {
    const Value h = Normed(x);
    const Value queries = Dense(h);
    const Value keys = Dense(h);
    x = x + Dense(Attention(queries, {keys, Dense(h)}, {.head_dim = 8, .causal = causal}));
    const Value n = Normed(x);
    const Value gate = Activate(Dense(n, 32), Activation::kSilu);
    return x + Dense(gate * Dense(n, 32));
  }

  Value RandomStep(Value a, Value b) {
    switch (random.Int(0, 9)) {
      case 0:
        return a + b;
      case 1:
        return a * b;
      case 2:
        return Activate(a, static_cast<Activation>(random.Int(1, 6)));
      case 3:
        return Scaled(a);
      case 4:
        return Normed(a);
      case 5:
        return Slice(Dense(a, 2 * kWidth), random.Int(0, kWidth), kWidth);
      case 6:
        return Conv(random.Layer(kWidth, 9 * kWidth), a, {3, 1, 1});
      case 7:
        return DepthwiseConv({random.Vector(9 * kWidth), random.Vector(kWidth), {3, 1, 1}}, a);
      case 8:
        return Attention(a, {b, a}, {.head_dim = 8, .causal = random.Int(0, 1) == 0});
      default:
        return Dense(a);
    }
  }

  RandomValues random;
};

TEST_F(PassesTest, ADecoderBlockNeedsNineKernels) {
  const Graph graph = Compile(GraphOf(kWidth, [&](Value x) { return Block(x, true); }), {});
  EXPECT_EQ(Ops(graph), "Norm Linear Attention Quantize Linear Norm Linear Binary Linear");
}

TEST_F(PassesTest, BatchNormResidualAndReluFoldIntoAConvolution) {
  const Graph graph = Compile(GraphOf(kWidth,
                                      [&](Value x) {
                                        const auto conv = [&](Value v) {
                                          return Scaled(Conv(random.Layer(kWidth, kWidth), v, {}));
                                        };
                                        const Value h = Activate(conv(x), Activation::kRelu);
                                        return Activate(conv(h) + x, Activation::kRelu);
                                      }),
                              {});
  ASSERT_EQ(Ops(graph), "Quantize Conv Quantize Conv");
  EXPECT_EQ(graph.nodes[1].quantization, Quantization::kSignedItems);
  EXPECT_EQ(graph.nodes[3].quantization, Quantization::kUnsignedItems);
}

TEST_F(PassesTest, AClassifiersLastBlockComputesOnlyKeysAndValuesForEveryRow) {
  const Graph graph = Compile(GraphOf(kWidth, [&](Value x) { return FirstRow(Block(x, false)); }),
                              {Precision::kFloat32});
  int wide_outputs = 0;
  for (const Node& node : graph.nodes) {
    if (LinearOf(node.op) != nullptr && node.layout == 0) wide_outputs += node.channels;
  }
  EXPECT_EQ(wide_outputs, 2 * kWidth) << PrintGraph(graph);
}

TEST_F(PassesTest, SensitiveLinearsStayInFloat) {
  LinearOp op = random.Layer(kWidth, kWidth);
  op.keep_float = true;
  EXPECT_EQ(Ops(Compile(GraphOf(kWidth, [&](Value x) { return Dense(Linear(op, x)); }), {})),
            "Linear Quantize Linear");
}

TEST_F(PassesTest, RandomGraphsKeepTheirResults) {
  for (int trial = 0; trial < 300; ++trial) {
    const Graph graph = GraphOf(kWidth, [&](Value x) {
      std::vector<Value> values = {x};
      const auto recent = [&] {
        const int last = static_cast<int>(values.size()) - 1;
        return values[random.Int(std::max(0, last - 2), last)];
      };
      for (int step = 0; step < 12; ++step) {
        const Value a = recent();
        values.push_back(RandomStep(a, recent()));
      }
      return trial % 2 == 0 ? values.back() : LastRow(values.back());
    });
    const std::vector input = {random.Tensor({3, 2}, kWidth)};
    const Graph compiled = Compile(graph, {Precision::kFloat32});
    ASSERT_TRUE(IsNear(SlowRun(compiled, input)[0], SlowRun(graph, input)[0], 1e-4F))
        << PrintGraph(graph) << PrintGraph(compiled);

    Graph rounded = compiled;
    QuantizeGraph(rounded);
    ASSERT_TRUE(HasSameBits(SlowRun(Compile(graph, {}), input)[0], SlowRun(rounded, input)[0]));
  }
}

TEST_F(PassesTest, BalancingKeepsTheLogitsAndRescuesThemInInt8) {
  // As in GPT-2: one huge channel, which every row of the vocabulary weighs almost alike.
  LinearOp head = random.Layer(200, 64);
  std::vector<float> weight = head.weight.ReadAll();
  for (size_t i = 0; i < weight.size(); i += 64) weight[i] = 0.1F + weight[i] / 300;
  head.weight = {200, 64, weight};
  const auto hidden_rows = [&] {
    const HostTensor rows = random.Tensor({1, 12}, 64);
    for (int row = 0; row < 12; ++row) rows.row(row)[0] += 300;
    return rows;
  };
  const HostTensor sample = hidden_rows();
  const std::vector input = {hidden_rows()};

  const Graph plain = VocabularyHeadGraph(head);
  const Graph balanced = VocabularyHeadGraph(head, MeasureHeadBalance(head.weight, sample));
  const HostTensor logits = SlowRun(plain, input)[0];
  EXPECT_TRUE(IsNear(SlowRun(balanced, input)[0], logits, 1e-5F));
  EXPECT_TRUE(IsNear(SlowRun(Compile(balanced, {}), input)[0], logits, 2e-3F));
  EXPECT_FALSE(IsNear(SlowRun(Compile(plain, {}), input)[0], logits, 2e-3F));
}

TEST(MemoryPlanTest, AChainNeedsOnlyItsLargestPair) {
  const Lifetime chain[] = {{512, 0, 1}, {2048, 1, 2}, {1024, 2, 3}, {1536, 3, 4}};
  EXPECT_EQ(PlanMemory(chain).bytes, 2048 + 1024);
}

TEST(MemoryPlanTest, OverlapIsNoticed) {
  const Lifetime pair[] = {{512, 0, 1}, {512, 1, 2}};
  EXPECT_TRUE(HasOverlap(pair, {.offsets = {0, 256}}));
  EXPECT_FALSE(HasOverlap(pair, {.offsets = {0, 512}}));
}

TEST(MemoryPlanTest, RandomPlansStayNearThePeakOfLiveBytes) {
  RandomValues random;
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<Lifetime> lifetimes;
    std::vector<size_t> live(70);
    for (NodeId id = 0; id < 60; ++id) {
      const Lifetime& value =
          lifetimes.emplace_back(kValueAlignment * random.Int(0, 40), id, id + random.Int(1, 9));
      for (NodeId at = id; at <= value.last; ++at) live[at] += value.bytes;
    }
    const MemoryPlan plan = PlanMemory(lifetimes);
    EXPECT_GE(plan.bytes, std::ranges::max(live));
    EXPECT_LE(plan.bytes, std::ranges::max(live) * 3 / 2);
  }
}

}  // namespace
}  // namespace tessera::testing
