#include <limits>

#include "engine/tasks/labels.h"
#include "tests/engine/tasks/served_text.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;

Labeler LabelerFor(std::string_view config, int count) {
  return Labeler::Create(Config::Parse(config, "config.json").value(), count, {}).value();
}

TEST(LabelsTest, ScoresFollowTheKindOfHead) {
  const auto best = [](std::string_view config, const std::vector<float>& logits) {
    return LabelerFor(config, logits.size()).Best(logits, 1).value().at(0).score;
  };
  EXPECT_NEAR(best("{}", {-2}), 0.1192, 1e-4);
  EXPECT_NEAR(best(R"({"problem_type": "multi_label_classification"})", {-2, -3}), 0.1192, 1e-4);
  EXPECT_EQ(best(R"({"problem_type": "regression"})", {-2}), -2);
  EXPECT_NEAR(best("{}", {998, 1000}), 0.8808, 1e-4);
  const std::vector<float> broken = {1, std::numeric_limits<float>::quiet_NaN()};
  EXPECT_THAT(LabelerFor("{}", 2).Best(broken, 1),
              FailsWith(absl::StatusCode::kInternal, "finite"));
}

TEST(LabelsTest, NamesDefaultAndCanBeReplaced) {
  EXPECT_THAT(ServedText("distilbert").model->info().labels, ElementsAre("LABEL_0", "LABEL_1"));
  EXPECT_THAT(ServedText("bert").model->info().labels,
              ElementsAre("negative", "neutral", "positive"));
  EXPECT_THAT(ServedText("distilbert", {.labels = {"a", "b"}}).model->info().labels,
              ElementsAre("a", "b"));
  EXPECT_THAT(LoadModel(TestData("models/bert"), TextBackend(), {.labels = {"a"}}),
              IsRefused("3 classes"));
  EXPECT_THAT(LabelNames(Config::Parse(R"({"id2label": {"2": "c"}})", "").value(), 2, {}),
              IsRefused("\"2\""));
}

TEST(ClassifyTextTest, LogitsOfTextsAndPairsMatchTransformers) {
  for (const Config& golden : TextCases("classifiers.json")) {
    SCOPED_TRACE(Cat(golden.String("model"), ": ", golden.String("text").substr(0, 20)));
    const EditedModel edited(golden.String("model"));
    edited.Set("config.json", R"({"problem_type": "regression"})");  // So that scores are logits.
    ClassifyInput input = {.text = golden.String("text")};
    if (golden.Has("text_pair")) input.text_pair = golden.String("text_pair");
    ASSERT_OK_AND_ASSIGN(
        const auto response,
        ServedText(edited.path())->Classify({.inputs = {input}, .truncate = true}));
    EXPECT_EQ(response.usage.prompt_tokens, golden.Ints("ids").size());
    EXPECT_EQ(response.results[0].truncated, response.usage.prompt_tokens == 64);

    const std::vector<double> expected = golden.Floats("logits");
    const std::vector<Label>& labels = response.results[0].labels;
    ASSERT_EQ(labels.size(), expected.size());
    for (size_t i = 0; i < labels.size(); ++i) {
      EXPECT_NEAR(labels[i].score, expected[labels[i].label_id], 1e-4);
      EXPECT_LE(labels[i].score, labels[i == 0 ? 0 : i - 1].score);
    }
  }
}

TEST(ClassifyTextTest, Int8ScoresDoNotDependOnTheBatch) {
  for (const char* model : {"bert", "distilbert", "llama-classifier"}) {
    ServedText served(model, {});
    ClassifyRequest request = {.inputs = {{.text = "not bad at all"}}, .top_k = 1};
    ASSERT_OK_AND_ASSIGN(const auto alone, served->Classify(request));
    for (int i = 0; i < 15; ++i) {
      request.inputs.insert(request.inputs.begin() + (i % 2 == 0 ? 0 : i + 1),
                            {Repeated("the ", 40 + i)});
    }
    ASSERT_OK_AND_ASSIGN(const auto packed, served->Classify(request));
    ASSERT_EQ(packed.results[8].labels.size(), 1);
    EXPECT_EQ(packed.results[8].labels[0].score, alone.results[0].labels[0].score) << model;
  }
}

TEST(ClassifyTextTest, BadRequestsNameTheItem) {
  ServedText bert("bert");
  const ClassifyInput good = {.text = Repeated("a ", 62)};
  EXPECT_OK(bert->Classify({{good, {.text = ""}}}));
  const std::pair<ClassifyRequest, const char*> cases[] = {
      {{}, "inputs is empty"},
      {{{good, {.text = Repeated("a ", 63)}}}, "inputs[1] has 65 tokens, and the limit is 64"},
      {{{good, {.text = "\xff"}}}, "inputs[1] "},
      {{{good, {.text_pair = "a"}}}, "inputs[1] has no text"},
      {{{{.image = "a"}}}, "inputs[0] has an image"},
      {{.inputs = {good}, .top_k = 0}, "top_k is 0"},
      {{.inputs = {good}, .max_patches = 9}, "max_patches"},
  };
  for (const auto& [request, message] : cases)
    EXPECT_THAT(bert->Classify(request), IsRefused(message));
  EXPECT_THAT(bert->Generate({.prompt = "a"}), IsRefused("cannot generate"));
}

TEST(ClassifyTextTest, TokenizeIncludesSpecialTokensAndIgnoresTheContext) {
  ServedText bert("bert");
  const Config golden = TextCases("classifiers.json").front();
  EXPECT_EQ(bert.model->Tokenize(golden.String("text")).value(), golden.Ints("ids"));
  EXPECT_EQ(bert.model->Tokenize(Repeated("a ", 100))->size(), 102);
}

TEST(LoadModelTest, RefusesAQuantizedCheckpoint) {
  const EditedModel edited("llama");
  edited.Set("config.json", R"({"quantization_config": {"quant_method": "awq"}})");
  EXPECT_THAT(LoadModel(edited.path(), TextBackend(), {}),
              FailsWith(absl::StatusCode::kUnimplemented, "awq"));
}

}  // namespace
}  // namespace tessera::testing
