// Against transformers and `tokenizers`. The values come from tokenizer_goldens.py and
// chat_template_goldens.py in tests/reference.
#include <string>
#include <vector>

#include "engine/text/chat_template.h"
#include "engine/text/steps.h"
#include "engine/text/tokenizer.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using Json = nlohmann::json;
using Ids = std::vector<int32_t>;
using Strings = std::vector<std::string>;

Json ReadJson(std::string_view name) { return Json::parse(ReadBytes(TestData(name))); }

Strings Texts() { return ReadJson("tokenizers/texts.json"); }

class TokenizerGoldenTest : public ::testing::TestWithParam<const char*> {};

TEST_P(TokenizerGoldenTest, MatchesTransformers) {
  const std::string folder = Cat("tokenizers/", GetParam());
  ASSERT_OK_AND_ASSIGN(const Tokenizer tokenizer, Tokenizer::Load(TestData(folder)));
  const Json golden = ReadJson(folder + "/golden.json");
  const Strings texts = Texts();

  std::vector<Ids> ids = golden["ids"];
  for (size_t i = 0; i < texts.size(); ++i) {
    EXPECT_EQ(tokenizer.Encode(texts[i])->ids, ids[i]) << texts[i];
  }
  EXPECT_EQ(tokenizer.Encode(texts[3], {.add_special_tokens = false})->ids,
            golden["bare_ids"].get<Ids>());
  EXPECT_EQ(tokenizer.Encode(texts[3], {.max_tokens = 9, .truncate = true})->ids,
            golden["truncated"].get<Ids>());
  for (const Json& pair : golden["pairs"]) {
    ASSERT_OK_AND_ASSIGN(const Encoding encoding,
                         tokenizer.EncodePair(texts[pair[0]], texts[pair[1]],
                                              {.max_tokens = pair[2], .truncate = true}));
    EXPECT_EQ(encoding.ids, pair[3].get<Ids>()) << pair;
    EXPECT_EQ(encoding.type_ids, pair[4].get<Ids>()) << pair;
  }

  for (const Json& shuffled : golden["shuffled"]) ids.push_back(shuffled);
  for (size_t i = 0; i < ids.size(); ++i) {
    EXPECT_EQ(tokenizer.Decode(ids[i]), golden["decoded"][i].get<std::string>());
  }
  if (golden.contains("with_specials")) {
    EXPECT_EQ(tokenizer.Decode(ids[8], {.skip_special_tokens = false}),
              golden["with_specials"].get<std::string>());
  }
}

INSTANTIATE_TEST_SUITE_P(Kinds, TokenizerGoldenTest,
                         ::testing::Values("wordpiece", "vocab_txt", "bert_class", "word_level",
                                           "byte_level", "roberta", "merges_txt", "bart_class",
                                           "byte_fallback", "llama_class", "suffixes", "prefixes",
                                           "unigram", "t5_class", "spiece_model", "marian",
                                           "marian_bpe"),
                         [](const auto& info) { return std::string(info.param); });

Config StepOf(const Json& golden) {
  return Config::Parse(golden[0].get<std::string>(), "step").value();
}

TEST(StepGoldenTest, NormalizersMatchTokenizers) {
  const Json goldens = ReadJson("tokenizers/steps.json")["normalizers"];
  ASSERT_FALSE(goldens.empty());
  for (const Json& golden : goldens) {
    const Config config = StepOf(golden);
    const std::vector<Normalizer> steps = ReadNormalizers(config);
    ASSERT_OK(config.status());
    for (size_t i = 0; std::string text : Texts()) {
      for (const Normalizer& step : steps) ASSERT_OK(step(text));
      EXPECT_EQ(text, golden[1][i++].get<std::string>()) << config.String("type");
    }
  }
}

absl::Status Cut(std::span<const PreTokenizer> steps, TextPiece piece, Strings& pieces) {
  if (steps.empty()) {
    pieces.emplace_back(piece.text);
    return absl::OkStatus();
  }
  return steps[0](piece, [&](TextPiece part) { return Cut(steps.subspan(1), part, pieces); });
}

TEST(StepGoldenTest, PreTokenizersMatchTokenizers) {
  const Json goldens = ReadJson("tokenizers/steps.json")["pre_tokenizers"];
  const Strings texts = Texts();
  ASSERT_FALSE(goldens.empty());
  for (const Json& golden : goldens) {
    const Config config = StepOf(golden);
    const std::vector<PreTokenizer> steps = ReadPreTokenizers(config);
    ASSERT_OK(config.status());
    for (size_t i = 1; i < texts.size(); ++i) {  // The first is empty, which no step is given.
      Strings pieces;
      ASSERT_OK(Cut(steps, {texts[i], true}, pieces));
      EXPECT_EQ(pieces, golden[1][i].get<Strings>()) << golden[0];
    }
  }
}

TEST(ChatTemplateGoldenTest, MatchesTransformers) {
  const Json goldens = ReadJson("chat_templates.json");
  ASSERT_FALSE(goldens.empty());
  for (const Json& golden : goldens) {
    const std::string source = golden["template"];
    SCOPED_TRACE(source);
    ASSERT_OK_AND_ASSIGN(
        const ChatTemplate chat_template,
        ChatTemplate::Parse(source, {{"bos_token", "<s>"}, {"eos_token", "</s>"}}));
    std::vector<ChatMessage> chat;
    for (const Json& turn : golden["chat"]) {
      chat.push_back(
          {turn[0].get_ref<const std::string&>(), turn[1].get_ref<const std::string&>()});
    }
    const absl::StatusOr<std::string> text = chat_template.Render(chat, golden["prompt"]);
    if (golden["text"].is_null()) {
      EXPECT_THAT(text, FailsWith(absl::StatusCode::kInvalidArgument, "chat template: "));
    } else {
      EXPECT_EQ(text.value_or(text.status().ToString()), golden["text"].get<std::string>());
    }
  }
}

}  // namespace
}  // namespace tessera::testing
