// The checkpoints and golden values come from tests/reference/vision_models.py.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_replace.h"
#include "engine/models/model.h"
#include "engine/runtime/runner.h"
#include "gtest/gtest.h"
#include "tests/support/backends/backends.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using absl::StatusCode;
using Items = std::vector<std::vector<HostTensor>>;
using Outputs = std::map<std::string, std::vector<float>>;  // By their names in the golden file.

constexpr const char* kModels[] = {"vit",           "navit",     "resnet",   "resnet-basic",
                                   "resnet-v1",     "detr",      "detr-dc5", "detr-basic",
                                   "detr-panoptic", "segformer", "dinov2",   "dinov2-swiglu"};

std::filesystem::path Folder(std::string_view model) { return TestData(Cat("models/", model)); }
Checkpoint Weights(std::string_view model) { return OpenCheckpoint(Folder(model)).value(); }
Checkpoint Golden(std::string_view model) {
  return OpenCheckpoint(Folder(model) / "golden").value();
}

// `settings` are JSON members that take the place of the config's own.
absl::StatusOr<VisionModel> Build(std::string_view model, const Checkpoint& weights,
                                  std::string_view settings = {}) {
  std::string text = ReadBytes(Folder(model) / "config.json");
  if (!settings.empty()) text.insert(text.rfind('}'), Cat(",", settings));
  TESSERA_ASSIGN_OR_RETURN(const Config config, Config::Parse(text, "config.json"));
  TESSERA_ASSIGN_OR_RETURN(Model built, BuildModel(config, weights));
  return std::get<VisionModel>(std::move(built));
}

HostTensor Image(const Checkpoint& golden, int image) {
  const StoredTensor& stored = golden.at(Cat(image, ".pixels"));
  const Extent extent = {static_cast<int>(stored.shape[0]), static_cast<int>(stored.shape[1])};
  const HostTensor pixels(ElementType::kFloat32, extent, 3);
  stored.Read(0, pixels.floats());
  return pixels;
}

void Append(const HostTensor& tensor, std::vector<float>& values) {
  values.insert(values.end(), tensor.floats().begin(), tensor.floats().end());
}

// A model, compiled.
class Network {
 public:
  Network(const VisionModel& model, Backend& backend, const CompileOptions& options)
      : runner_(Runner::Create(model.graph, backend, options).value()) {
    if (model.mask_graph) masks_ = Runner::Create(*model.mask_graph, backend, options).value();
  }

  // Runs the images as one batch, and then the masks of all their queries as another.
  Outputs Run(const Checkpoint& golden, const std::vector<int>& images) {
    Items inputs;
    for (const int image : images) inputs.push_back({Image(golden, image)});
    const Items results = runner_->Run(inputs).value();
    Outputs outputs;
    Items queries;
    std::vector<int> owners;
    for (size_t i = 0; i < images.size(); ++i) {
      const std::vector<HostTensor>& result = results[i];
      Append(result[0], outputs[Cat(images[i], ".logits")]);
      if (result.size() > kBoxes) Append(result[kBoxes], outputs[Cat(images[i], ".boxes")]);
      for (int q = 0; masks_ && q < result[kMaskQueries].rows(); ++q) {
        const HostTensor& all = result[kMaskQueries];
        queries.push_back({HostTensor::OfFloats(all.row(q), {1, 1}, all.channels())});
        queries.back().insert(queries.back().end(), result.begin() + kFirstMaskContext,
                              result.end());
        owners.push_back(images[i]);
      }
    }
    if (!masks_) return outputs;
    const Items masks = masks_->Run(queries).value();
    for (size_t q = 0; q < masks.size(); ++q)
      Append(masks[q][0], outputs[Cat(owners[q], ".masks")]);
    return outputs;
  }

 private:
  std::unique_ptr<Runner> runner_;
  std::unique_ptr<Runner> masks_;
};

// Every golden output is there, with no value further from it than `share` of its range.
void ExpectNear(const Outputs& outputs, const Checkpoint& golden, double share) {
  for (const auto& [name, stored] : golden) {
    if (name.ends_with(".pixels")) continue;
    std::vector<float> expected(stored.size());
    stored.Read(0, expected);
    const std::vector<float>& actual = outputs.at(name);
    ASSERT_EQ(actual.size(), expected.size()) << name;
    double worst = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      ASSERT_TRUE(std::isfinite(actual[i])) << name;
      worst = std::max<double>(worst, std::abs(actual[i] - expected[i]));
    }
    const auto [low, high] = std::ranges::minmax(expected);
    EXPECT_LE(worst / (high - low), share) << name;
  }
}

class VisionModelTest : public ::testing::TestWithParam<std::tuple<std::string, const char*>> {
 protected:
  static const char* name() { return std::get<1>(GetParam()); }
  static Network Compiled(const CompileOptions& options) {
    return {Build(name(), Weights(name())).value(), TestBackend(std::get<0>(GetParam())), options};
  }

  const Checkpoint golden_ = Golden(name());
};

TEST_P(VisionModelTest, FloatMatchesTheReferenceWithAndWithoutPasses) {
  for (const bool optimize : {true, false}) {
    SCOPED_TRACE(Cat("optimize = ", optimize));
    Network network = Compiled({.precision = Precision::kFloat32, .optimize = optimize});
    ExpectNear(network.Run(golden_, {0, 1}), golden_, 1e-3);
  }
}

TEST_P(VisionModelTest, Int8IsCloseAndTheSameAloneAsPacked) {
  Network network = Compiled({.precision = Precision::kInt8});
  const Outputs packed = network.Run(golden_, {1, 0});
  ExpectNear(packed, golden_, 0.05);

  Outputs alone = network.Run(golden_, {0});
  alone.merge(network.Run(golden_, {1}));
  EXPECT_TRUE(alone == packed);
}

INSTANTIATE_TEST_SUITE_P(Tiny, VisionModelTest,
                         ::testing::Combine(::testing::ValuesIn(BackendNames()),
                                            ::testing::ValuesIn(kModels)),
                         [](const auto& test) {
                           const std::string name =
                               Cat(std::get<0>(test.param), "_", std::get<1>(test.param));
                           return absl::StrReplaceAll(name, {{"-", "_"}});
                         });

Backend& AnyBackend() { return TestBackend(BackendNames().front()); }

TEST(VisionLimitsTest, LabelsAndSizesAreAsStated) {
  for (const char* name : kModels) {
    SCOPED_TRACE(name);
    ASSERT_OK_AND_ASSIGN(const VisionModel model, Build(name, Weights(name)));
    ASSERT_OK_AND_ASSIGN(const auto runner, Runner::Create(model.graph, AnyBackend(), {}));
    const auto check = [&](int height, int width) {
      const std::vector<HostTensor> image = {{ElementType::kFloat32, {height, width}, 3}};
      return runner->Check(AsInputRows(image));
    };
    const int side = model.limits.smallest_side;
    EXPECT_EQ(model.labels, 7);
    EXPECT_OK(check(side, side));
    EXPECT_FALSE(check(side - 1, side).ok());
  }
  EXPECT_EQ(Build("navit", Weights("navit"))->limits.largest, (Extent{48, 64}));
}

TEST(VisionConfigTest, OlderSpellingsOfTheBackboneMeanTheSame) {
  const std::pair<const char*, const char*> cases[] = {
      {"detr", R"("backbone_config": null, "backbone": "resnet26")"},
      {"detr-dc5", R"("backbone_config": null, "backbone": "resnet26.bt_in1k", "dilation": true)"},
      {"detr-basic", R"("backbone_config": null, "backbone": "resnet18", "backbone_kwargs":
                        {"in_chans": 3, "out_indices": [-1], "output_stride": 16})"},
      {"detr-panoptic", R"("backbone_config": {"model_type": "resnet", "depths": [1, 1, 1, 1],
                           "out_features": ["stage1", "stage2", "stage3", "stage4"]})"}};
  for (const auto& [name, settings] : cases) {
    SCOPED_TRACE(name);
    ASSERT_OK_AND_ASSIGN(const VisionModel model, Build(name, Weights(name), settings));
    Network network(model, AnyBackend(), {.precision = Precision::kFloat32});
    ExpectNear(network.Run(Golden(name), {0, 1}), Golden(name), 1e-3);
  }
}

struct BadSetting {
  const char* model;
  const char* settings;
  const char* cause;
};

TEST(VisionConfigTest, WhatIsNotImplementedIsRefusedByName) {
  const BadSetting cases[] = {
      {"vit", R"("hidden_act": "mish")", "hidden_act"},
      {"vit", R"("num_channels": 1)", "num_channels"},
      {"vit", R"("patch_size": [8, 4])", "patch_size"},
      {"vit", R"("patch_size": 2000000000)", "patch_size"},
      {"dinov2", R"("image_size": 2000000000)", "image_size"},
      {"dinov2", R"("image_size": 6)", "image_size"},
      {"navit", R"("channels": 4)", "channels"},
      {"navit", R"("patch_size": 0)", "patch_size"},
      {"resnet", R"("layer_type": "preactivation")", "layer_type"},
      {"resnet", R"("depths": [])", "depths"},
      {"resnet", R"("depths": [2, 1, -2, 1])", "depths"},
      {"detr", R"("position_embedding_type": "learned")", "position_embedding_type"},
      {"detr", R"("backbone_config": {"model_type": "swin"})", "backbone_config.model_type"},
      {"detr", R"("backbone_config": {"out_indices": [3, 2]})", "out_indices"},
      {"detr", R"("backbone_config": {"out_features": ["stage9"]})", "out_features"},
      {"detr", R"("backbone_config": null, "backbone": "resnet50d")", "resnet50d"},
      {"detr", R"("backbone_config": null, "backbone_kwargs": {"act_layer": "gelu"})", "act_layer"},
      {"segformer", R"("reshape_last_stage": false)", "reshape_last_stage"},
      {"segformer", R"("strides": [4, 2])", "strides"},
      {"segformer", R"("sr_ratios": [8, 0, 2, 1])", "sr_ratios"},
      {"segformer", R"("num_encoder_blocks": 2000000000)", "num_encoder_blocks"}};
  for (const auto& [name, settings, cause] : cases) {
    EXPECT_THAT(Build(name, Weights(name), settings).status(),
                FailsWith(StatusCode::kUnimplemented, cause))
        << settings;
  }
}

TEST(VisionConfigTest, SizesThatTheWeightsDoNotHaveAreErrors) {
  const BadSetting cases[] = {
      {"vit", R"("num_attention_heads": 0)", "num_attention_heads"},
      {"vit", R"("num_attention_heads": 5)", "5 heads"},
      {"vit", R"("num_hidden_layers": 2000000000)", "vit.encoder.layer.2"},
      {"vit", R"("image_size": 16384, "patch_size": 1)", "position_embeddings"},
      {"navit", R"("patch_size": 256)", "to_patch_embedding"},
      {"navit", R"("depth": 2000000000)", "transformer.layers.2"},
      {"resnet", R"("depths": [2, 1, 4000, 1])", "stages.2.layers.2"},
      {"detr", R"("decoder_layers": 2000000000)", "decoder.layers.2"},
      {"detr-panoptic", R"("encoder_attention_heads": 2147483647)", "heads"},
      {"detr-panoptic", R"("encoder_attention_heads": 4)", "mask_head.lay1"},
      {"detr-panoptic", R"("backbone_config": {"depths": [1, 1, 1, 1]})", "out_indices"},
      {"segformer", R"("sr_ratios": [8, 4, 256, 1])", "attention.self.sr"}};
  for (const auto& [name, settings, cause] : cases) {
    EXPECT_THAT(Build(name, Weights(name), settings).status(),
                FailsWith(StatusCode::kInvalidArgument, cause))
        << settings;
  }
}

bool IsUnused(const std::string& name) {
  return name.ends_with("num_batches_tracked") || name.ends_with("mask_token");
}

// Which also shows that no tensor is ignored or left at a default.
TEST(VisionWeightsTest, AMissingTensorIsNamed) {
  for (const char* model : kModels) {
    Checkpoint weights = Weights(model);
    for (const auto& [name, tensor] : Weights(model)) {
      if (IsUnused(name)) continue;
      weights.erase(name);
      const std::string module = name.substr(0, name.rfind('.'));
      EXPECT_THAT(Build(model, weights).status(), FailsWith(StatusCode::kInvalidArgument, module));
      weights[name] = tensor;
    }
  }
}

TEST(VisionWeightsTest, ATensorThatIsTooNarrowIsAnError) {
  for (const char* model : kModels) {
    Checkpoint weights = Weights(model);
    for (auto& [name, tensor] : weights) {
      if (IsUnused(name)) continue;
      --tensor.shape.back();
      EXPECT_EQ(Build(model, weights).status().code(), StatusCode::kInvalidArgument) << name;
      ++tensor.shape.back();
    }
  }
}

}  // namespace
}  // namespace tessera::testing
