#include <numeric>

#include "tests/support/graphs/random_graphs.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;

class BuilderTest : public ::testing::Test {
 protected:
  // Stores 0, 1, 2, ...
  void Store(const std::string& name, const std::vector<int64_t>& shape) {
    StoredTensor& tensor = checkpoint[name] = {.shape = shape, .type = StoredType::kFloat32};
    const auto values = std::make_shared<std::vector<float>>(tensor.size());
    std::iota(values->begin(), values->end(), 0.0F);
    tensor.data = {values, reinterpret_cast<const std::byte*>(values->data())};
  }
  void ExpectError(Value output, const char* text) {
    EXPECT_THAT(builder.Finish({output}), FailsWith(absl::StatusCode::kInvalidArgument, text));
  }

  Checkpoint checkpoint;
  Builder builder;
  Scope root{builder, checkpoint};
  Value x = builder.Input(ElementType::kFloat32, 2);
};

TEST_F(BuilderTest, TheFirstErrorIsKept) {
  ExpectError(LayerNorm(root / "norm", Linear(root / "layers" / 3, x), 0) + x,
              "no tensor layers.3.weight");
}

TEST_F(BuilderTest, AMissingBiasIsNeverAssumedToBeZero) {
  Store("fc.weight", {3, 2});
  Linear((root / "fc").Biased(false), x);
  ASSERT_TRUE(builder.ok());
  ExpectError(Linear(root / "fc", x), "no tensor fc.bias");
}

TEST_F(BuilderTest, ATransposedWeightIsRefused) {
  Store("fc.weight", {2, 3});
  ExpectError(Linear(root / "fc", x), "fc.weight has shape [2, 3], but the model needs [any, 2]");
}

TEST_F(BuilderTest, AnErrorNamesTheOpAndItsSizes) {
  ExpectError(x + ConcatChannels(x, x), "Binary: the operands have 2 and 4 channels");
}

TEST_F(BuilderTest, HeadsMustDivideTheWidth) {
  ExpectError(Attention(x, {x, x}, {.head_dim = 0}), "heads of 0 channels");
}

TEST_F(BuilderTest, AnUnknownTypeIsNamed) {
  checkpoint["w"] = {.shape = {2}, .type_name = "F8_E4M3"};
  root.ReadVector("w", 2);
  EXPECT_THAT(builder.Finish({x}), FailsWith(absl::StatusCode::kUnimplemented, "F8_E4M3"));
}

TEST_F(BuilderTest, PrefixesAndLegacyNamesAreFound) {
  Store("bert.norm.gamma", {2});
  EXPECT_EQ(root.OptionalPrefix("ber").path(), "");
  EXPECT_THAT((root.OptionalPrefix("bert") / "norm").ReadVector("weight", 2), ElementsAre(0, 1));
}

TEST_F(BuilderTest, ConvolutionWeightsAreReorderedToChannelsLast) {
  Store("weight", {1, 2, 2, 2});
  const Value y = Conv(root.Biased(false), x, {.size = 2});
  EXPECT_THAT(LinearOf(builder.node(y).op)->weight.ReadAll(), ElementsAre(0, 4, 1, 5, 2, 6, 3, 7));
}

TEST_F(BuilderTest, WindowsThatGiveEqualSizesShareALayout) {
  EXPECT_EQ(builder.Windowed(0, {3, 1, 2, 2}), 0);
  EXPECT_EQ(builder.Windowed(0, {3, 2, 1}), builder.Windowed(0, {1, 2, 0}));
  EXPECT_NE(builder.Windowed(0, {3, 2, 1}), builder.Windowed(0, {2, 2, 0}));
}

TEST(LayoutTest, RandomWindowsResolveToTheirOwnSizes) {
  RandomValues random;
  for (int trial = 0; trial < 200; ++trial) {
    const Window window{random.Int(1, 7), random.Int(1, 4), random.Int(0, 4), random.Int(1, 2)};
    const Extent input{random.Int(1, 30), random.Int(1, 30)};
    const Graph graph = GraphOf(1, [&](Value x) { return MaxPool(x, window); });
    std::vector<Extent> extents(graph.layouts.size());
    ResolveExtents(graph.layouts, {&input, 1}, extents);
    EXPECT_EQ(extents.back(),
              (Extent{window.OutputSize(input.height), window.OutputSize(input.width)}));
  }
}

TEST(QuantizationTest, RotationKeepsProductsAndCanBeUndone) {
  RandomValues random;
  for (const int width : {1, 6, 48, 576, 2048}) {
    const HostTensor original = random.Tensor({1, 1}, width);
    const HostTensor a = HostTensor::OfFloats(original.floats(), {1, 1}, width);
    std::vector<float> b = random.Vector(width);
    const auto product = [&] {
      return std::inner_product(b.begin(), b.end(), a.floats().begin(), 0.0);
    };
    const double before = product();
    Rotate(a.floats());
    Rotate(b);
    EXPECT_NEAR(product(), before, 1e-4);
    Unrotate(a.floats());
    EXPECT_TRUE(IsNear(a, original, 1e-6F));
  }
}

TEST(QuantizationTest, TiesRoundToEven) {
  std::vector<int8_t> rounded(4);
  EXPECT_EQ(RoundToInt8(std::vector{-254.0F, 1.0F, 3.0F, -5.0F}, rounded), 2);
  EXPECT_THAT(rounded, ElementsAre(-127, 0, 2, -2));
}

}  // namespace
}  // namespace tessera::testing
