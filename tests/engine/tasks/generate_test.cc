#include <algorithm>
#include <limits>

#include "tests/engine/tasks/served_text.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAreArray;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pointwise;

void ExpectGolden(const Config& golden, Backend& backend, size_t prompts) {
  SCOPED_TRACE(golden.String("name"));
  const EditedModel edited(golden.String("model"));
  edited.Set("config.json", golden.String("config"));
  edited.Set("generation_config.json", golden.String("generation"));
  ServedText served(edited.path(), kInFloat, backend);
  std::vector<Config> expected = golden.Children("outputs");
  expected.resize(std::min(expected.size(), prompts));
  std::vector<GenerateRequest> requests(expected.size());
  for (size_t i = 0; i < expected.size(); ++i) requests[i].prompt = expected[i].String("prompt");

  const auto responses = served->Together(requests);

  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_OK(responses[i]);
    EXPECT_EQ(responses[i]->token_ids, expected[i].Ints("tokens")) << *requests[i].prompt;
    EXPECT_EQ(responses[i]->text, expected[i].String("text"));
    // The others force an end token at the limit, which is still a cut.
    if (golden.String("model") == "llama" || golden.String("model") == "gpt2") {
      EXPECT_EQ(responses[i]->finish_reason == FinishReason::kStop,
                expected[i].Bool("ended", false));
    }
  }
}

TEST(GenerateTest, GreedyAndBeamOutputsMatchTransformers) {
  for (const Config& golden : TextCases("generation.json")) ExpectGolden(golden, TextBackend(), 5);
}

class GenerateOnBackendTest : public BackendTest {};

TEST_P(GenerateOnBackendTest, BeamsOfAnEncoderDecoderMatchTransformers) {
  const std::vector<Config> cases = TextCases("generation.json");
  const auto golden = std::ranges::find(cases, "bart_forced_end",
                                        [](const Config& each) { return each.String("name"); });
  ASSERT_NE(golden, cases.end());
  ExpectGolden(*golden, backend(), 1);
}

TESSERA_ON_EVERY_BACKEND(GenerateOnBackendTest);

TEST(GenerateTest, ChatHasOneBosAndTheLogprobsOfTransformers) {
  const Config golden = TextCases("chat.json").front();
  ServedText llama("llama");
  ASSERT_OK_AND_ASSIGN(GenerateResponse response,
                       llama->Generate({.messages = {{"user", "Name a fruit"}},
                                        .max_tokens = 8,
                                        .logprobs = true,
                                        .prompt_logprobs = true}));
  EXPECT_EQ(response.usage.prompt_tokens, golden.Ints("ids").size());
  EXPECT_EQ(response.usage.completion_tokens, golden.Ints("tokens").size());
  EXPECT_EQ(response.text, golden.String("text"));
  std::vector<float> all = response.prompt_logprobs;
  all.insert(all.end(), response.logprobs.begin(), response.logprobs.end());
  EXPECT_THAT(all, Pointwise(FloatNear(1e-3), golden.Floats("logprobs")));
}

TEST(GenerateTest, StreamAddsUpToTheSingleReply) {
  ServedText llama("llama");
  for (const GenerateRequest& request : std::vector<GenerateRequest>{
           {.prompt = "The gate is", .logprobs = true},
           {.prompt = "The gate is", .stop = {"he kee"}},
           {.prompt = "The gate is", .beam_size = 3},
           {.prompt = "", .max_tokens = 60, .temperature = 5, .seed = 3, .ignore_eos = true}}) {
    ASSERT_OK_AND_ASSIGN(const GenerateResponse whole, llama->Generate(request));
    GenerateResponse joined;
    int parts = 0;
    const auto add = [&](const GenerateResponse& part) {
      ++parts;
      joined.text += part.text;
      joined.token_ids.insert(joined.token_ids.end(), part.token_ids.begin(), part.token_ids.end());
      joined.logprobs.insert(joined.logprobs.end(), part.logprobs.begin(), part.logprobs.end());
    };
    ASSERT_OK_AND_ASSIGN(const GenerateResponse last, llama->Generate(request, add));
    add(last);
    EXPECT_GT(parts, 2);
    EXPECT_EQ(joined.text, whole.text);
    EXPECT_EQ(joined.token_ids, whole.token_ids);
    EXPECT_EQ(joined.logprobs, whole.logprobs);
    EXPECT_EQ(last.finish_reason, whole.finish_reason);
    EXPECT_EQ(last.usage.completion_tokens, whole.token_ids.size());
  }
}

TEST(GenerateTest, StopStringEndsTheTextBeforeIt) {
  ServedText llama("llama");
  ASSERT_OK_AND_ASSIGN(const auto cut,
                       llama->Generate({.prompt = "The gate is", .stop = {"zz", "he kee"}}));
  EXPECT_EQ(cut.text, " shut, and t");
  EXPECT_EQ(cut.finish_reason, FinishReason::kStop);
  // What only began a stop string is not lost.
  ASSERT_OK_AND_ASSIGN(const auto held,
                       llama->Generate({.prompt = "The gate is", .max_tokens = 3, .stop = {",!"}}));
  EXPECT_EQ(held.text, " shut,");
  EXPECT_EQ(held.finish_reason, FinishReason::kLength);
}

TEST(GenerateTest, SamplingRepeatsOnlyWithASeed) {
  ServedText llama("llama");
  GenerateRequest request = {
      .prompt = "The", .max_tokens = 20, .temperature = 5, .ignore_eos = true};
  EXPECT_NE(llama->Generate(request)->token_ids, llama->Generate(request)->token_ids);
  request.seed = 7;
  EXPECT_EQ(llama->Generate(request)->token_ids, llama->Generate(request)->token_ids);
}

TEST(GenerateTest, RequestOverridesTheCheckpointsWayOfChoosing) {
  const EditedModel edited("llama");
  edited.Set("generation_config.json",
             R"({"do_sample": true, "temperature": 50, "max_new_tokens": 3})");
  ServedText llama(edited.path());
  EXPECT_NE(llama->Generate({.prompt = "The gate is", .seed = 1})->text, " shut,");
  EXPECT_EQ(llama->Generate({.prompt = "The gate is", .temperature = 0})->text, " shut,");
  EXPECT_EQ(llama->Generate({.prompt = "The gate is", .top_k = 1})->text, " shut,");
  EXPECT_OK(llama->Generate({.prompt = "The gate is", .beam_size = 2}));
  EXPECT_OK(ServedText("bart")->Generate({.prompt = "The gate is", .temperature = 1}));
}

TEST(GenerateTest, ConfigStandsInForAMissingGenerationConfig) {
  const EditedModel edited("llama");
  std::filesystem::remove(edited.path() / "generation_config.json");
  edited.Set("config.json", R"({"max_new_tokens": 3, "eos_token_id": [2, 50256]})");
  EXPECT_EQ(ServedText(edited.path())->Generate({.prompt = "The gate is"})->text, " shut,");
}

TEST(GenerateTest, OutputEndsAtTheContextLimit) {
  ServedText gpt2("gpt2");
  for (const std::optional<int> max_tokens : {std::optional<int>(), std::optional(1 << 30)}) {
    ASSERT_OK_AND_ASSIGN(
        const auto response,
        gpt2->Generate({.prompt = "The", .max_tokens = max_tokens, .ignore_eos = true}));
    EXPECT_EQ(response.usage.prompt_tokens + response.usage.completion_tokens, 128);
    EXPECT_EQ(response.finish_reason, FinishReason::kLength);
  }
}

TEST(GenerateTest, LongPromptIsRefusedOrLosesItsStart) {
  ServedText llama("llama", {.compile = kInFloat.compile, .max_context = 32});
  EXPECT_EQ(llama.model->info().max_input_tokens, 31);
  EXPECT_OK(llama->Generate({.prompt = Repeated("~", 30)}));  // A token each, after BOS.
  EXPECT_THAT(llama->Generate({.prompt = Repeated("~", 31)}),
              IsRefused("prompt has 32 tokens, and the limit is 31"));

  const std::string end = Repeated("~", 24) + "^^^";
  ASSERT_OK_AND_ASSIGN(
      const auto expected,
      llama->Generate({.prompt = end, .max_tokens = 4, .prompt_logprobs = true, .truncate = true}));
  EXPECT_FALSE(expected.truncated);
  for (const int excess : {1, 100000}) {
    ASSERT_OK_AND_ASSIGN(const auto cut, llama->Generate({.prompt = Repeated("é", excess) + end,
                                                          .max_tokens = 4,
                                                          .prompt_logprobs = true,
                                                          .truncate = true}));
    EXPECT_TRUE(cut.truncated);
    EXPECT_THAT(cut.prompt_logprobs, ElementsAreArray(expected.prompt_logprobs));
  }
}

TEST(GenerateTest, LongChatLosesItsOldestWholeTurns) {
  ServedText llama("llama", {.compile = kInFloat.compile, .max_context = 100});
  const Message system = {"system", "Count them"};
  std::vector<Message> chat = {system};
  for (int i = 0; i < 30; ++i) {
    chat.push_back({"user", Cat("Name ", i)});
    chat.push_back({"assistant", "a pear"});
  }
  chat.push_back({"user", "Thanks"});
  GenerateRequest request = {.messages = chat, .max_tokens = 10, .prompt_logprobs = true};
  EXPECT_THAT(llama->Generate(request), IsRefused("set truncate"));
  request.truncate = true;
  ASSERT_OK_AND_ASSIGN(const auto cut, llama->Generate(request));
  EXPECT_TRUE(cut.truncated);

  // The same as dropping turns one by one until the rest fits.
  request.truncate = false;
  absl::StatusOr<GenerateResponse> expected;
  while (!expected.ok() || expected->usage.prompt_tokens > 90) {
    request.messages.erase(request.messages.begin() + 1, request.messages.begin() + 3);
    expected = llama->Generate(request);
  }
  EXPECT_GT(request.messages.size(), 2);
  EXPECT_EQ(cut.prompt_logprobs, expected->prompt_logprobs);

  EXPECT_THAT(
      llama->Generate({.messages = {system, {"user", Repeated("~", 100)}}, .truncate = true}),
      IsRefused("the limit is 99"));
}

TEST(GenerateTest, BadRequestsNameTheField) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  ServedText llama("llama");
  const std::pair<GenerateRequest, const char*> cases[] = {
      {{}, "exactly one of prompt and messages"},
      {{.prompt = "a", .messages = {{"user", "a"}}}, "exactly one of prompt and messages"},
      {{.prompt = "\xff"}, "prompt "},
      {{.messages = {{"user", "a"}, {"", "b"}}}, "messages[1].role"},
      {{.messages = std::vector<Message>(4097, {"user", "a"})},
       "4097 items, and the limit is 4096"},
      {{.prompt = "a", .max_tokens = 0}, "max_tokens is 0"},
      {{.prompt = "a", .temperature = -1}, "temperature is -1"},
      {{.prompt = "a", .temperature = kNan}, "temperature is nan"},
      {{.prompt = "a", .temperature = kInfinity}, "temperature is inf"},
      {{.prompt = "a", .top_k = -1}, "top_k is -1"},
      {{.prompt = "a", .top_p = 0}, "top_p is 0"},
      {{.prompt = "a", .top_p = kNan}, "top_p is nan"},
      {{.prompt = "a", .min_p = 1.5}, "min_p is 1.5; it must be from 0 to 1"},
      {{.prompt = "a", .repetition_penalty = 0}, "repetition_penalty is 0"},
      {{.prompt = "a", .stop = {"a", ""}}, "stop[1] has 0 bytes"},
      {{.prompt = "a", .stop = {Repeated("a", 1025)}}, "stop[0] has 1025 bytes"},
      {{.prompt = "a", .stop = std::vector<std::string>(65, "a")}, "stop has 65 items"},
      {{.prompt = "a", .beam_size = 0}, "beam_size is 0"},
      {{.prompt = "a", .beam_size = 33}, "beam_size is 33; it must be from 1 to 32"},
      {{.prompt = "a", .temperature = 1, .beam_size = 2}, "beam search does not sample"},
  };
  for (const auto& [request, message] : cases)
    EXPECT_THAT(llama->Generate(request), IsRefused(message));
  EXPECT_THAT(ServedText("gpt2")->Generate({.messages = {{"user", "a"}}}),
              IsRefused("no chat template"));
  EXPECT_THAT(ServedText("bart")->Generate({.prompt = "a", .prompt_logprobs = true}),
              IsRefused("prompt_logprobs"));
  EXPECT_THAT(llama->Translate({.texts = {"a"}}), IsRefused("cannot translate"));
  EXPECT_THAT(llama->Classify({}), IsRefused("cannot classify"));
}

TEST(GenerateTest, UnsupportedSettingsAreRefusedAtLoad) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"typical_p": 0.9})", "typical_p"},
      {R"({"num_beam_groups": 2})", "num_beam_groups"},
      {R"({"sequence_bias": [[[5], 1.0]]})", "sequence_bias"},
      {R"({"max_time": 3})", "max_time"},
      {R"({"do_sample": true, "num_beams": 2})", "do_sample"},
      {R"({"num_beams": 1000})", "num_beams"},
      {R"({"early_stopping": "soon"})", "early_stopping"},
      {R"({"bad_words_ids": [5]})", "bad_words_ids"},
      {R"({"forced_bos_token_id": 400})", "forced_bos_token"},
      {R"({"top_p": 2})", "top_p"},
  };
  const auto load = [](const char* keys) {
    const EditedModel edited("llama");
    edited.Set("generation_config.json", keys);
    return std::string(LoadModel(edited.path(), TextBackend(), kInFloat).status().message());
  };
  for (const auto& [keys, message] : cases) EXPECT_THAT(load(keys), HasSubstr(message));
  EXPECT_THAT(load(R"({"typical_p": 1.0, "begin_suppress_tokens": [], "top_h": null})"), IsEmpty());
}

}  // namespace
}  // namespace tessera::testing
