#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/engine/backend/op_test.h"

namespace tessera::testing {
namespace {

TESSERA_ON_EVERY_BACKEND(OpTest);

const std::vector<Extent> kSequences = {{1, 1}, {1, 17}, {1, 0}, {1, 5}};
const std::vector<Extent> kImages = {{7, 9}, {12, 5}, {4, 4}};
constexpr Precision kPrecisions[] = {Precision::kFloat32, Precision::kInt8};
constexpr Activation kActivations[] = {Activation::kRelu,     Activation::kGelu,
                                       Activation::kGeluTanh, Activation::kSilu,
                                       Activation::kSigmoid,  Activation::kTanh};

TEST_P(OpTest, LinearAtSizesThatStraddleTiles) {
  // The widths give every size of rotation block.
  for (const auto& [inputs, outputs] : {std::pair{3, 9},
                                        {6, 1},
                                        {12, 17},
                                        {24, 33},
                                        {48, 64},
                                        {96, 65},
                                        {192, 50},
                                        {256, 130},
                                        {1152, 8}}) {
    const Graph graph =
        GraphOf(inputs, [&](Value x) { return Linear(random.Layer(outputs, inputs), x); });
    for (const Precision precision : kPrecisions) {
      Check(graph, RandomItems(kSequences, inputs), precision);
    }
  }
}

TEST_P(OpTest, LinearOverManyRows) {
  const Graph graph = GraphOf(40, [&](Value x) { return Linear(random.Layer(72, 40), x); });
  for (const Precision precision : kPrecisions) {
    Check(graph, RandomItems({{1, 301}, {1, 2}}, 40), precision);
  }
}

TEST_P(OpTest, LinearOfASliceWithResidualAndActivation) {
  for (const Activation activation : kActivations) {
    const Graph graph = GraphOf(70, [&](Value x) {
      return Activate(Linear(random.Layer(21, 32), Slice(x, 5, 32)) + Slice(x, 41, 21), activation);
    });
    for (const Precision precision : kPrecisions)
      Check(graph, RandomItems({{1, 7}}, 70), precision);
  }
}

TEST_P(OpTest, LinearSpreadsAResidualOfOneChannel) {
  Graph graph = GraphOf(32, [&](Value x) { return Linear(random.Layer(37, 32), x); });
  graph.nodes.back().inputs.push_back({.node = 0, .first_channel = 3, .channels = 1});
  for (const Precision precision : kPrecisions)
    Check(graph, RandomItems(kSequences, 32), precision);
}

TEST_P(OpTest, Int8SumsAreExactAtTheExtremes) {
  constexpr int kDepth = 256;
  for (const float weight : {127.0F, -127.0F}) {
    for (const float input : {127.0F, -127.0F, 255.0F}) {
      const Graph graph = GraphOf(kDepth, [&](Value x) {
        const LinearOp op{.weight = {16, kDepth, std::vector(16 * kDepth, weight)}};
        return Conv(op, input == 255 ? Activate(x, Activation::kRelu) : x, {});
      });
      const Items items = {{HostTensor::OfFloats(std::vector(kDepth, input), {1, 1}, kDepth)}};
      ASSERT_OK_AND_ASSIGN(const auto runner, Runner::Create(graph, backend(), {}));
      ASSERT_OK_AND_ASSIGN(const Items outputs, runner->Run(items));
      EXPECT_THAT(outputs[0][0].floats(), ::testing::Each(kDepth * weight * input));
    }
  }
}

TEST_P(OpTest, Int8KeepsZerosAndPassesOnNan) {
  const LinearOp layer = random.Layer(16, 64);
  for (const bool convolution : {false, true}) {
    const Graph graph =
        GraphOf(64, [&](Value x) { return convolution ? Conv(layer, x, {}) : Linear(layer, x); });
    const Items items = RandomItems({{1, 1}, {1, 1}}, 64);
    std::ranges::fill(items[0][0].floats(), 0.0F);
    items[1][0].floats()[9] = std::numeric_limits<float>::quiet_NaN();
    ASSERT_OK_AND_ASSIGN(const auto runner, Runner::Create(graph, backend(), {}));
    ASSERT_OK_AND_ASSIGN(const Items outputs, runner->Run(items));
    EXPECT_THAT(outputs[0][0].floats(), ::testing::ElementsAreArray(layer.bias));
    EXPECT_THAT(outputs[1][0].floats(), ::testing::Each(::testing::IsNan()));
  }
}

TEST_P(OpTest, RotationSpreadsAnOutlierChannel) {
  const Graph graph = GraphOf(128, [&](Value x) {
    std::vector<float> ignore_outlier(128, 1);
    ignore_outlier[5] = 0.01F;
    LinearOp op = random.Layer(32, 128);
    std::vector<float> weight = op.weight.ReadAll();
    for (size_t i = 0; i < weight.size(); ++i) weight[i] *= ignore_outlier[i % 128];
    return Linear({.weight = {32, 128, weight}}, x);
  });
  const Items items = RandomItems({{1, 16}}, 128);
  for (int row = 0; row < 16; ++row) items[0][0].row(row)[5] = 100;
  ASSERT_OK_AND_ASSIGN(const auto runner, Runner::Create(graph, backend(), {}));
  ASSERT_OK_AND_ASSIGN(const Items outputs, runner->Run(items));
  // Unrotated, the step of 100 / 127 would leave errors of about a third of the largest output.
  EXPECT_TRUE(IsNear(outputs[0][0], SlowRun(graph, items[0])[0], 0.15F));
}

TEST_P(OpTest, Convolutions) {
  const std::pair<Window, int> cases[] = {{{7, 2, 3}, 3},  {{3, 1, 1}, 16}, {{3, 2, 1}, 10},
                                          {{1, 2, 0}, 32}, {{1, 1, 0}, 20}, {{3, 1, 2, 2}, 8},
                                          {{4, 4, 0}, 5}};
  for (const auto& [window, channels] : cases) {
    for (const Activation before : {Activation::kNone, Activation::kRelu}) {
      const Graph graph = GraphOf(channels, [&](Value x) {
        return Conv(random.Layer(19, channels * window.taps()), Activate(x, before), window);
      });
      Check(graph, RandomItems(kImages, channels), Precision::kInt8);
      if (before == Activation::kNone) Check(graph, RandomItems(kImages, channels));
    }
  }
}

TEST_P(OpTest, ConvolutionOfASliceWithResidual) {
  const Graph graph = GraphOf(30, [&](Value x) {
    const Value y = Conv(random.Layer(18, 9 * 11), Slice(x, 1, 11), {3, 1, 1});
    return Activate(y + Slice(x, 12, 18), Activation::kRelu);
  });
  for (const Precision precision : kPrecisions) {
    Check(graph, RandomItems({{13, 11}, {1, 1}}, 30), precision);
  }
}

TEST_P(OpTest, WideConvolutionsStayWithinInt8Noise) {
  for (const Activation activation : {Activation::kNone, Activation::kRelu}) {
    const Graph graph = GraphOf(256, [&](Value x) {
      const Value y = Conv(random.Layer(128, 9 * 128), Slice(x, 128, 128), {3, 1, 1});
      // The second convolution reads the maxima that the first one notes.
      return Conv(random.Layer(16, 128), Activate(y + Slice(x, 0, 128), activation), {});
    });
    // A back end that rounds in its own way is compared with the float convolution.
    Check(graph, RandomItems({{9, 7}, {1, 1}, {2, 5}}, 256), Precision::kInt8, 3.0F / 127);
  }
}

TEST_P(OpTest, WindowsOverEachChannel) {
  for (const Window window : {Window{3, 1, 1}, Window{3, 2, 1}, Window{2, 2, 0}}) {
    const DepthwiseConvOp depthwise{random.Vector(window.taps() * 21), random.Vector(21), window,
                                    Activation::kGelu};
    const Items items = RandomItems({{7, 9}, {12, 5}, {3, 31}}, 23);
    Check(GraphOf(23, [&](Value x) { return DepthwiseConv(depthwise, Slice(x, 2, 21)); }), items);
    Check(GraphOf(23, [&](Value x) { return MaxPool(Slice(x, 2, 21), window); }), items);
    Check(GraphOf(23, [&](Value x) { return Unfold(Slice(x, 2, 21), window); }), items);
    Check(GraphOf(23, [&](Value x) { return Unfold(x, window); }), items);
  }
}

TEST_P(OpTest, Resize) {
  using enum ResizeOp::Filter;
  for (const ResizeOp::Filter filter : {kNearest, kBilinear, kBicubic}) {
    Check(GraphOf(18, [&](Value x) { return Resize(x, x.builder->Fixed({9, 7}), filter); }),
          RandomItems({{3, 4}, {14, 5}, {1, 1}}, 18));
    Check(GraphOf(18,
                  [&](Value x) { return x * 2 + Resize(MaxPool(x, {2, 2}), x.layout(), filter); }),
          RandomItems({{2, 9}, {40, 33}}, 18));
  }
}

TEST_P(OpTest, Norms) {
  for (const Span span : {Span::kRow, Span::kItem}) {
    for (const auto& [channels, groups] : {std::pair{7, 1}, {66, 2}, {128, 8}}) {
      for (const bool centered : {true, false}) {
        NormOp op = random.Norm(channels);
        op.span = span;
        op.groups = groups;
        op.centered = centered;
        if (!centered) op.bias.clear();
        Check(GraphOf(channels + 1, [&](Value x) { return Norm(op, Slice(x, 1, channels)); }),
              RandomItems(kSequences, channels + 1, 30));
      }
    }
  }
}

TEST_P(OpTest, NormsAndGatesRoundTheirOwnResults) {
  const Graph norm =
      GraphOf(96, [&](Value x) { return Linear(random.Layer(16, 96), Norm(random.Norm(96), x)); });
  const Graph gate = GraphOf(96, [&](Value x) {
    return Linear(random.Layer(16, 48),
                  Activate(Slice(x, 0, 48), Activation::kSilu) * Slice(x, 48, 48));
  });
  // The last bit of a float may tip a value to the next of its 127 steps.
  for (const Graph& graph : {norm, gate}) {
    Check(graph, RandomItems(kSequences, 96), Precision::kInt8, 1.0F / 127);
  }
}

TEST_P(OpTest, ActivationsOverAWideRange) {
  for (const Activation activation : kActivations) {
    const Graph graph = GraphOf(37, [&](Value x) { return Activate(x, activation); });
    for (const float amplitude : {1.0F, 8.0F, 1e5F}) {
      Check(graph, RandomItems({{1, 9}}, 37, amplitude), Precision::kFloat32, 2e-6F);
    }
  }
}

TEST_P(OpTest, Arithmetic) {
  const Items items = RandomItems(kSequences, 42, 3);
  const auto check = [&](const std::function<Value(Value, Value)>& function) {
    Check(GraphOf(42, [&](Value x) { return function(Slice(x, 0, 21), Slice(x, 21, 21)); }), items);
  };
  check([](Value a, Value b) { return Activate(a + b, Activation::kRelu); });
  check([](Value a, Value b) { return a * Activate(b, Activation::kGeluTanh); });
  check([&](Value a, Value /*b*/) { return Affine(a, random.Vector(21), random.Vector(21)); });
  check([](Value a, Value /*b*/) { return Softmax(a * 20, Span::kRow); });
  check([](Value /*a*/, Value b) { return Softmax(b, Span::kItem); });
  check([](Value a, Value b) { return ConcatChannels(b, Slice(a, 3, 5)); });
  check([](Value a, Value b) { return ConcatRows(a, b); });
  check([](Value a, Value b) { return Rope(Slice(a, 1, 20), Slice(b, 0, 10), 10); });
  check([](Value a, Value b) { return Rope(a, Slice(b, 0, 4), 7); });
}

TEST_P(OpTest, RowsAreCountedWithinTheirItem) {
  const Items items = RandomItems({{1, 1}, {20, 15}, {1, 3}}, 19);
  const Matrix table(300, 19, random.Vector(300 * 19));
  const auto check = [&](const std::function<Value(Value)>& f) { Check(GraphOf(19, f), items); };
  check([](Value x) { return Mean(x); });
  check([](Value x) { return ConcatRows(LastRow(x), FirstRow(x)); });
  check([](Value x) { return Broadcast(Slice(x, 2, 9), x.layout()); });
  check([&](Value x) { return x + Embed(table, Positions(*x.builder, x.layout())); });
  check([&](Value x) { return ConcatRows(Constant(*x.builder, table.Rows(4, 2), {1, 2}), x); });
}

}  // namespace
}  // namespace tessera::testing
