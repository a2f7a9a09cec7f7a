#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "engine/image/preprocessor.h"
#include "engine/image/resize.h"
#include "engine/image/upsample.h"
#include "tests/engine/image/pictures.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

Image Stripes(ImageSize size) {
  Image image(size);
  for (size_t i = 0; i < image.stride(); ++i) image.row(0)[i] = i / 3 % 2 * 255;
  for (int y = 1; y < size.height; ++y) std::copy_n(image.row(0), image.stride(), image.row(y));
  return image;
}

TEST(ResizeTest, GivesPillowsBytes) {
  for (const Config& golden : Golden("resized")) {
    const ImageSize source = SizeAt(golden, "source");
    const ImageSize size = SizeAt(golden, "size");
    const Image image = golden.String("pattern") == "noise" ? Noise(source) : Stripes(source);
    const auto filter = static_cast<Filter>(golden.Int("resample"));
    OnEveryInstructionSet([&] {
      EXPECT_EQ(Summary(Resize(image, size, filter, {.size = size})), Summary(golden))
          << Describe(source) << " with filter " << golden.Int("resample");
    });
  }
}

TEST(ResizeTest, AWindowIsAPartOfTheWhole) {
  std::mt19937 random(3);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 200; ++trial) {
    const Image image = Noise({1 + below(60), 1 + below(60)});
    const ImageSize size = {1 + below(60), 1 + below(60)};
    const auto filter = static_cast<Filter>(below(6));
    const Region window = {
        below(size.width + 3) - 3, below(size.height + 3) - 3, {4 + below(20), 4 + below(20)}};
    const Image whole = Resize(image, size, filter, {.size = size});
    const Image part = Resize(image, size, filter, window);
    ASSERT_EQ(part.size(), window.size);
    for (int i = 0; i < part.samples().size(); ++i) {
      const int x = window.left + i / 3 % part.width();
      const int y = window.top + i / 3 / part.width();
      const bool inside = x >= 0 && x < size.width && y >= 0 && y < size.height;
      ASSERT_EQ(part.samples()[i], inside ? whole.at(x, y)[i % 3] : 0) << "trial " << trial;
    }
  }
}

absl::StatusOr<Preprocessor> Parse(std::string_view json, std::string_view model_type) {
  return Preprocessor::Create(Config::Parse(json, "preprocessor_config.json").value(), model_type);
}

std::string FrameOf(std::string_view json, std::string_view model_type, ImageSize source) {
  const absl::StatusOr<Framing> framing = Parse(json, model_type).value().Frame(source);
  if (!framing.ok()) return framing.status().ToString();
  return Cat(Describe(framing->window.size), " of ", Describe(framing->resized));
}

TEST(PreprocessorTest, GivesTransformersTensors) {
  int index = 0;
  for (const Config& golden : Golden("preprocessed")) {
    SCOPED_TRACE(index++);
    ASSERT_OK_AND_ASSIGN(const Preprocessor preprocessor,
                         Preprocessor::Create(golden.Child("config"), ""));
    const Image image = Noise(SizeAt(golden, "source"));
    ASSERT_OK_AND_ASSIGN(const Framing framing, preprocessor.Frame(image.size()));
    const HostTensor pixels = preprocessor.Apply(image, framing);
    ASSERT_EQ(Describe({pixels.extent().width, pixels.extent().height}),
              Describe(SizeAt(golden, "size")));

    // A few roundings of float32; one step of a byte is at least 0.007.
    const auto tolerance = [](double value) { return 2e-6 * (1 + std::abs(value)); };
    const float* values = pixels.floats().data();
    const double mean = std::accumulate(values, values + pixels.size(), 0.0) / pixels.size();
    EXPECT_NEAR(mean, golden.Float("mean"), tolerance(mean));
    const std::vector<double> samples = golden.Floats("samples");
    for (size_t i = 0; i < 8; ++i) {
      EXPECT_NEAR(values[(pixels.size() - 1) * i / 7], samples[i], tolerance(samples[i]));
    }
  }
}

TEST(PreprocessorTest, FindsTheClassOfOlderFiles) {
  EXPECT_EQ(FrameOf(R"({"size": 224})", "vit", {640, 480}), "224x224 of 224x224");
  EXPECT_EQ(FrameOf(R"({"size": 224})", "resnet", {640, 480}), "224x224 of 341x256");
  EXPECT_EQ(FrameOf(R"({"size": 224, "feature_extractor_type": "ConvNextFeatureExtractor"})", "vit",
                    {640, 480}),
            "224x224 of 341x256");
  EXPECT_EQ(FrameOf(R"({"image_processor_type": "DetrImageProcessorFast", "pad_size": null,
                        "size": {"height": 5, "width": 6, "longest_edge": null}})",
                    "", {640, 480}),
            "6x5 of 6x5");
}

TEST(PreprocessorTest, RefusesWhatItDoesNotImplementByName) {
  for (const auto& [json, name] : std::vector<std::pair<const char*, const char*>>{
           {R"({"image_processor_type": "MobileViTImageProcessor"})", "MobileViT"},
           {R"({"do_flip_channel_order": true})", "do_flip_channel_order"},
           {R"({"pad_size": {"height": 9, "width": 9}})", "pad_size"},
           {R"({"size_divisor": 32})", "size_divisor"},
           {R"({"crop_pct": 0.9})", "crop_pct"},
           {R"({"size": {"longest_edge": 9}})", "size"},
           {R"({"size": 0})", "size"},
           {R"({"size": [1, 2, 3]})", "size"},
           {R"({"size": {"height": 1000000, "width": 9}})", "height"},
           {R"({"do_center_crop": true})", "crop_size"},
           {R"({"resample": 9})", "resample"},
           {R"({"image_mean": [1, 2]})", "image_mean"},
           {R"({"image_std": 0})", "image_std"}}) {
    EXPECT_THAT(Parse(json, "vit").status().ToString(), HasSubstr(name)) << json;
  }
  EXPECT_THAT(Parse("{}", "swin").status().ToString(), HasSubstr("swin"));
}

TEST(PreprocessorTest, BoundsExtremeAspectRatios) {
  EXPECT_EQ(FrameOf("{}", "detr", {65535, 1}), "1333x1 of 1333x1");
  EXPECT_THAT(FrameOf(R"({"do_center_crop": false})", "bit", {1, 65535}),
              HasSubstr("becomes 224x14679840 for this model; the limit is"));

  ASSERT_OK_AND_ASSIGN(const Preprocessor cropping, Parse("{}", "bit"));
  ASSERT_OK_AND_ASSIGN(const Framing framing, cropping.Frame({1, 65535}));
  EXPECT_EQ(cropping.Apply(Noise({1, 65535}), framing).extent(), (Extent{224, 224}));
}

TEST(SizeForPatchesTest, ChoosesAsSiglip2Does) {
  for (const Config& golden : Golden("patch_sizes")) {
    const ImageSize size =
        SizeForPatches(SizeAt(golden, "source"), golden.Int("patch"), golden.Int("budget"));
    EXPECT_EQ(Describe(size), Describe(SizeAt(golden, "size")));
  }
  EXPECT_EQ(Describe(SizeForPatches({640, 480}, 16, 256, ImageSize{128, 400})), "128x96");
}

// Whole numbers in a small range tie often, and a slope leaves regions to one channel.
HostTensor RandomGrid(Extent extent, int channels, bool whole_numbers, std::mt19937& random) {
  HostTensor grid(ElementType::kFloat32, extent, channels);
  std::normal_distribution<float> normal;
  for (float& value : grid.floats()) value = whole_numbers ? random() % 2 : normal(random);
  for (int i = 0; i < grid.rows(); ++i) grid.row(i).back() += i % extent.width - 2;
  return grid;
}

double SlowBilinear(const HostTensor& grid, int channel, ImageSize size, int x, int y) {
  const auto [height, width] = grid.extent();
  const double u = std::clamp((x + 0.5) * width / size.width - 0.5, 0.0, width - 1.0);
  const double v = std::clamp((y + 0.5) * height / size.height - 0.5, 0.0, height - 1.0);
  double sum = 0;
  for (int row = std::floor(v); row <= std::ceil(v); ++row) {
    for (int column = std::floor(u); column <= std::ceil(u); ++column) {
      const float value =
          static_cast<float*>(grid.data())[(row * width + column) * grid.channels() + channel];
      sum += value * (1 - std::abs(u - column)) * (1 - std::abs(v - row));
    }
  }
  return sum;
}

void ExpectSlowArgmax(const HostTensor& values, ImageSize size) {
  const HostTensor weights = Softmax(values);
  Mask mask(size);
  const std::vector<Territory> territories = UpsampleArgmax(values, Values::kLogits, mask);
  std::vector<Territory> expected(values.channels());
  for (int i = 0; i < size.pixels(); ++i) {
    const auto resized = [&](const HostTensor& grid, int channel) {
      return SlowBilinear(grid, channel, size, i % size.width, i / size.width);
    };
    const int winner = mask.samples()[i] - 1;
    ASSERT_TRUE(winner >= 0 && winner < values.channels());
    const double best = resized(values, winner) + 1e-4;  // Positions are rounded to float32.
    for (int c = 0; c < values.channels(); ++c) ASSERT_LE(resized(values, c), best) << i;
    ++expected[winner].area;
    expected[winner].probability += resized(weights, winner);
  }
  for (int c = 0; c < values.channels(); ++c) {
    EXPECT_EQ(territories[c].area, expected[c].area);
    EXPECT_NEAR(territories[c].probability, expected[c].probability, 1e-5 * expected[c].area);
  }
}

TEST(UpsampleArgmaxTest, AgreesWithResizingEveryChannel) {
  OnEveryInstructionSet([] {
    std::mt19937 random(4);
    for (const int channels : {1, 2, 16, 19, 150}) {
      for (const ImageSize size :
           {ImageSize{1, 1}, {3, 2}, {9, 4}, {23, 11}, {170, 3}, {5, 150}, {200, 40}}) {
        ExpectSlowArgmax(RandomGrid({4, 9}, channels, channels == 16, random), size);
      }
    }
    ExpectSlowArgmax(RandomGrid({1, 1}, 5, false, random), {7, 3});
  });
}

TEST(UpsampleArgmaxTest, FindsAChannelThatLeadsAtNoGridPointAndPrefersTheFirstOfEquals) {
  const std::vector<float> values = {1, 0.6F, 0.6F, 0, 0, 0.6F, 0.6F, 1};
  Mask mask({4000, 3000});
  const std::vector<Territory> territories =
      UpsampleArgmax(HostTensor::OfFloats(values, {1, 2}, 4), Values::kPlain, mask);
  EXPECT_EQ(territories[1].area, 400 * 3000);
  EXPECT_EQ(territories[2].area, 0);
  EXPECT_EQ(*mask.at(2000, 2999), 2);
}

TEST(ProbabilityTest, MatchesTheFormulasAndSpotsWhatIsNotFinite) {
  OnEveryInstructionSet([] {
    std::vector<float> logits(21);
    for (int i = 0; i < 21; ++i) logits[i] = 7.0F * (i - 10);
    const HostTensor row = HostTensor::OfFloats(logits, {1, 1}, 21);
    double total = 0;
    for (const double logit : logits) total += std::exp(logit);
    for (int i = 0; i < 21; ++i) {
      EXPECT_NEAR(Softmax(row).floats()[i], std::exp(double{logits[i]}) / total, 1e-6);
      EXPECT_FLOAT_EQ(Sigmoid(row).floats()[i], 1 / (1 + std::exp(-double{logits[i]})));
    }
    EXPECT_TRUE(AllFinite(row));
    for (const float bad : {NAN, -INFINITY}) {
      for (const int at : {0, 20}) {
        row.floats()[at] = bad;
        EXPECT_FALSE(AllFinite(row));
        row.floats()[at] = 0;
      }
    }
  });
}

}  // namespace
}  // namespace tessera::testing
