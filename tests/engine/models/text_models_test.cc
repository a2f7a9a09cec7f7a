// The text architectures against transformers, on the tiny checkpoints of tests/reference.

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "engine/models/model.h"
#include "engine/runtime/decoder.h"
#include "tests/support/backends/backends.h"
#include "tests/support/checkpoints/edited_model.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAreArray;
using ::testing::FloatNear;
using ::testing::Pointwise;

constexpr CompileOptions kFloat = {.precision = Precision::kFloat32};
constexpr CompileOptions kUnoptimized = {.precision = Precision::kFloat32, .optimize = false};
constexpr CompileOptions kInt8 = {.precision = Precision::kInt8};

std::vector<Config> Cases(std::string_view file) {
  return Config::Load(TestData("text_models") / file).value().Children("cases");
}

Checkpoint Weights(std::string_view model) {
  return OpenCheckpoint(TestData("models") / model).value();
}

absl::StatusOr<Model> Build(std::string_view model, const Checkpoint& weights,
                            std::string_view config_keys = "{}") {
  const EditedModel edited(model);
  edited.Set("config.json", config_keys);
  return BuildModel(Config::Load(edited.path() / "config.json").value(), weights);
}

void Enlarge(StoredTensor& tensor, float factor) {
  const auto values = std::make_shared<std::vector<float>>(tensor.size());
  tensor.Read(0, *values);
  for (float& value : *values) value *= factor;
  tensor.type = StoredType::kFloat32;
  tensor.data = {values, reinterpret_cast<const std::byte*>(values->data())};
}

Checkpoint Renamed(const Checkpoint& weights, std::string_view from, std::string_view to) {
  Checkpoint renamed;
  for (const auto& [name, tensor] : weights) {
    std::string new_name = name;
    if (const size_t at = name.find(from); at != std::string::npos) {
      new_name.replace(at, from.size(), to);
    }
    renamed[new_name] = tensor;
  }
  return renamed;
}

absl::StatusOr<HostTensor> LanguageLogits(absl::StatusOr<Model> model, Backend& backend,
                                          const CompileOptions& options, const ForcedText& text) {
  if (!model.ok()) return model.status();
  TESSERA_ASSIGN_OR_RETURN(
      const auto decoder,
      Decoder::Create(std::move(std::get<LanguageModel>(*model).graphs), backend, options, text));
  return decoder->Logits(text);
}

// For one text, which is not padded.
absl::StatusOr<HostTensor> ClassifierLogits(absl::StatusOr<Model> model, Backend& backend,
                                            const CompileOptions& options,
                                            const std::vector<int32_t>& ids) {
  if (!model.ok()) return model.status();
  auto& classifier = std::get<TextClassifier>(*model);
  std::vector<HostTensor> inputs = {HostTensor::OfInts(ids)};
  if (classifier.second_input == TextClassifier::SecondInput::kTokenTypes) {
    inputs.push_back(HostTensor::OfInts(std::vector<int32_t>(ids.size())));
  } else if (classifier.second_input == TextClassifier::SecondInput::kLastToken) {
    inputs.push_back(HostTensor::OfInts(std::vector<int32_t>(1, ids.size() - 1)));
  }
  TESSERA_ASSIGN_OR_RETURN(const auto runner,
                           Runner::Create(std::move(classifier.graph), backend, options));
  TESSERA_ASSIGN_OR_RETURN(const auto outputs, runner->Run({&inputs, 1}));
  return outputs[0][0];
}

// Compares the first `positions` of a case of logits.json, within `share` of the logits' range.
void ExpectLogits(const Config& golden, Backend& backend, const CompileOptions& options,
                  double share, size_t positions) {
  SCOPED_TRACE(golden.String("name"));
  Checkpoint weights = Weights(golden.String("model"));
  if (golden.Has("enlarged")) Enlarge(weights.at(golden.String("enlarged")), 1 << 17);
  const std::vector<int32_t> source = golden.Ints("source");
  std::vector<int32_t> ids = golden.Ints("ids");
  ids.resize(std::min(ids.size(), positions));
  ASSERT_OK_AND_ASSIGN(
      const HostTensor logits,
      LanguageLogits(Build(golden.String("model"), weights, golden.String("config")), backend,
                     options, {.source = source, .tokens = ids}));
  ASSERT_EQ(logits.rows(), ids.size());

  const std::vector<double> expected = golden.Floats("logits");
  const std::vector<int> columns = golden.Ints("columns");
  const double bound = share * golden.Float("range");
  for (size_t i = 0; i < ids.size() * columns.size(); ++i) {
    const int position = i / columns.size();
    ASSERT_NEAR(logits.row(position)[columns[i % columns.size()]], expected[i], bound)
        << "position " << position;
  }
}

class TextModelTest : public BackendTest {
 protected:
  // Emulation is slow, so it gets the start of one text for each kind of attention.
  static void ExpectAllLogits(const CompileOptions& options, double share) {
    const bool emulated = GetParam().find("Emulated") != std::string::npos;
    for (const Config& golden : Cases("logits.json")) {
      const std::string name = golden.String("name");
      if (emulated && name != "llama" && name != "gpt2" && name != "t5_gated" && name != "bart") {
        continue;
      }
      ExpectLogits(golden, backend(), options, share, emulated ? 18 : 1000);
    }
  }

  // `tolerance` gets the reference's logits for one text, and those for all of the model's texts.
  template <typename Tolerance>
  static void ExpectClassifierLogits(const CompileOptions& options, Tolerance tolerance) {
    const std::vector<Config> cases = Cases("classifiers.json");
    std::map<std::string, std::vector<double>> by_model;
    for (const Config& golden : cases) {
      std::ranges::copy(golden.Floats("logits"),
                        std::back_inserter(by_model[golden.String("model")]));
    }
    for (const Config& golden : cases) {
      // Pairs and padding need the second input, which the task tests supply.
      if (golden.Has("text_pair") || golden.String("text").ends_with("<pad>")) continue;
      const std::string model = golden.String("model");
      ASSERT_OK_AND_ASSIGN(
          const HostTensor logits,
          ClassifierLogits(Build(model, Weights(model)), backend(), options, golden.Ints("ids")));
      const std::vector<double> expected = golden.Floats("logits");
      EXPECT_THAT(logits.floats(),
                  Pointwise(FloatNear(tolerance(expected, by_model[model])), expected))
          << model;
    }
  }

  static double Range(const std::vector<double>& logits) {
    return std::ranges::max(logits) - std::ranges::min(logits);
  }
};

TEST_P(TextModelTest, FloatLogitsMatchTransformers) {
  ExpectAllLogits(kFloat, 1e-3);
  ExpectClassifierLogits(kFloat, [](auto& own, auto& /*all*/) { return 1e-3 * Range(own); });
}

// Rows of 32 values leave little for rounding errors to average over.
TEST_P(TextModelTest, Int8LogitsAreCloseToTransformers) {
  ExpectAllLogits(kInt8, 0.05);
  // Two logits may lie close together by chance, while the rounding noise stays the same.
  ExpectClassifierLogits(kInt8, [](auto& /*own*/, auto& all) { return 0.05 * Range(all); });
}

TESSERA_ON_EVERY_BACKEND(TextModelTest);

Backend& AnyBackend() { return TestBackend(BackendNames().front()); }

TEST(TextGraphTest, LogitsMatchTransformersWithThePassesOff) {
  for (const Config& golden : Cases("logits.json")) {
    ExpectLogits(golden, AnyBackend(), kUnoptimized, 1e-3, 1000);
  }
  for (const Config& golden : Cases("classifiers.json")) {
    if (golden.String("text") != "not bad at all") continue;
    const std::string model = golden.String("model");
    ASSERT_OK_AND_ASSIGN(const HostTensor logits,
                         ClassifierLogits(Build(model, Weights(model)), AnyBackend(), kUnoptimized,
                                          golden.Ints("ids")));
    EXPECT_THAT(logits.floats(), Pointwise(FloatNear(1e-4), golden.Floats("logits"))) << model;
  }
}

TEST(TextGraphTest, TiedWeightsMayBeSavedUnderEitherNameOrBoth) {
  const std::vector<int32_t> ids = {0, 17, 45, 99};
  for (const auto& [model, embedding] :
       {std::pair("llama", "model.embed_tokens.weight"),
        std::pair("gpt2", "transformer.wte.weight"), std::pair("t5", "shared.weight"),
        std::pair("bart", "model.shared.weight"), std::pair("marian", "model.shared.weight")}) {
    SCOPED_TRACE(model);
    ForcedText text = {.tokens = ids};
    if (std::string_view(embedding).ends_with("shared.weight")) text.source = ids;
    const Checkpoint embedding_only = Weights(model);
    ASSERT_FALSE(embedding_only.contains("lm_head.weight"));
    Checkpoint both = embedding_only;
    both["lm_head.weight"] = both.at(embedding);

    ASSERT_OK_AND_ASSIGN(const HostTensor expected,
                         LanguageLogits(Build(model, embedding_only), AnyBackend(), kFloat, text));
    for (const Checkpoint& weights : {both, Renamed(embedding_only, embedding, "lm_head.weight")}) {
      ASSERT_OK_AND_ASSIGN(const HostTensor logits,
                           LanguageLogits(Build(model, weights), AnyBackend(), kFloat, text));
      EXPECT_TRUE(std::ranges::equal(logits.floats(), expected.floats()));
    }
    EXPECT_THAT(Build(model, embedding_only, R"({"tie_word_embeddings": false})"),
                FailsWith(StatusCode::kInvalidArgument, "lm_head.weight"));
  }
}

TEST(TextGraphTest, BertLoadsWithoutItsPrefixAndWithLegacyNames) {
  const std::vector<int32_t> ids = {2, 17, 45, 3};
  const Checkpoint plain = Weights("bert");
  const Checkpoint legacy =
      Renamed(Renamed(plain, "Norm.weight", "Norm.gamma"), "Norm.bias", "Norm.beta");
  ASSERT_OK_AND_ASSIGN(const HostTensor expected,
                       ClassifierLogits(Build("bert", plain), AnyBackend(), kFloat, ids));
  for (const Checkpoint& weights :
       {legacy, Renamed(plain, "bert.", ""), Renamed(legacy, "bert.", "")}) {
    ASSERT_OK_AND_ASSIGN(const HostTensor logits,
                         ClassifierLogits(Build("bert", weights), AnyBackend(), kFloat, ids));
    EXPECT_THAT(logits.floats(), ElementsAreArray(expected.floats()));
  }
}

TEST(TextGraphTest, EveryMissingOrMisshapenTensorIsAnError) {
  for (const char* model :
       {"bert", "distilbert", "llama", "llama-classifier", "gpt2", "t5-gated", "mbart"}) {
    const Checkpoint whole = Weights(model);
    const Config config = Config::Load(TestData("models") / model / "config.json").value();
    for (const auto& [name, tensor] : whole) {
      Checkpoint weights = whole;
      weights[name].shape.back() -= 1;
      EXPECT_FALSE(BuildModel(config, weights).ok()) << model << " " << name;
      if (name == "final_logits_bias") continue;  // Optional in transformers too.
      weights.erase(name);
      EXPECT_THAT(BuildModel(config, weights), FailsWith(StatusCode::kInvalidArgument, "no tensor"))
          << model << " " << name;
    }
  }
}

TEST(TextGraphTest, BadSettingsAreRefusedByName) {
  const struct {
    const char* model;
    const char* keys;
    const char* message;
  } cases[] = {
      {"llama", R"({"architectures": ["MambaForCausalLM"]})", "[MambaForCausalLM]"},
      {"llama", R"({"architectures": null})", "LlamaForCausalLM"},
      {"llama", R"({"rope_scaling": {"type": "spiral", "factor": 2}})", "spiral"},
      {"llama", R"({"rope_parameters": {"rope_type": "yarn", "factor": 2}})", "yarn"},
      {"llama", R"({"rope_scaling": {"type": "linear"}})", "factor"},
      {"llama", R"({"rope_scaling": {"type": "dynamic", "factor": 0}})", "factor"},
      {"llama", R"({"rope_parameters": {"rope_theta": -1}})", "rope_theta"},
      {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {"llama", R"({"hidden_act": "mish"})", "mish"},
      {"llama", R"({"num_hidden_layers": 2000000000})", "model.layers.2"},
      {"llama", R"({"num_hidden_layers": "two"})", "num_hidden_layers"},
      {"llama", R"({"head_dim": 2000000000})", "head_dim"},
      {"llama", R"({"head_dim": 7})", "head_dim"},
      {"llama", R"({"rms_norm_eps": -1})", "rms_norm_eps"},
      {"bert", R"({"position_embedding_type": "relative_key"})", "relative_key"},
      {"bert", R"({"is_decoder": true})", "is_decoder"},
      {"bert", R"({"num_attention_heads": 0})", "num_attention_heads"},
      {"distilbert", R"({"n_heads": 5})", "5 heads"},
      {"gpt2", R"({"add_cross_attention": true})", "add_cross_attention"},
      {"gpt2", R"({"n_head": 2000000000})", "heads"},
      {"t5", R"({"feed_forward_proj": "gated-mish"})", "gated-mish"},
      {"t5", R"({"relative_attention_max_distance": 2000000000})", "max_distance"},
      {"t5", R"({"relative_attention_max_distance": 4})", "max_distance"},
      {"t5", R"({"num_decoder_layers": 2000000000})", "decoder.block.2"},
      {"marian", R"({"max_position_embeddings": 2000000000})", "max_position_embeddings"},
      {"bart", R"({"decoder_layers": 2000000000})", "decoder.layers.2"},
      {"mbart", R"({"architectures": ["BartForConditionalGeneration"], "normalize_before": true})",
       "normalize_before"},
  };
  for (const auto& [model, keys, message] : cases) {
    const absl::Status status = Build(model, Weights(model), keys).status();
    EXPECT_THAT(std::string(status.message()), ::testing::HasSubstr(message)) << keys;
  }
}

}  // namespace
}  // namespace tessera::testing
