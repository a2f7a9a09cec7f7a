#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "engine/text/sentences.h"
#include "tests/engine/tasks/served_text.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

TranslateRequest ToGerman(std::vector<std::string> texts) {
  return {.texts = std::move(texts), .source_language = "en", .target_language = "de"};
}

std::vector<std::string> Split(std::string_view document, std::string_view language = "en") {
  std::vector<Sentence> sentences = SplitSentences(document, language).value();
  std::vector<std::string> texts(sentences.size());
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = std::move(sentences[i].text);
  return texts;
}

TEST(SentencesTest, EndAtStopsButNotAfterTitlesOrInitials) {
  EXPECT_THAT(
      Split("The gate is shut. Dr. Lee has 2 keys. Come back at 9.\n\nThanks."),
      ElementsAre("The gate is shut.", "Dr. Lee has 2 keys.", "Come back at 9.", "Thanks."));
  EXPECT_THAT(
      Split("J. R. Lee met the U.S. Army at No. 5. So did I. No. It's Bob's. Pay 3.50 now!"),
      ElementsAre("J. R. Lee met the U.S. Army at No. 5.", "So did I.", "No.", "It's Bob's.",
                  "Pay 3.50 now!"));
  EXPECT_THAT(Split("\"Why?\" she asked. \"Go.\" He went."),
              ElementsAre("\"Why?\" she asked.", "\"Go.\"", "He went."));
  EXPECT_THAT(Split("門は閉まっている。また明日。"),
              ElementsAre("門は閉まっている。", "また明日。"));
  EXPECT_THAT(Split("Am 3. Mai regnet es. Gut.", "de"),
              ElementsAre("Am 3. Mai regnet es.", "Gut."));
}

TEST(SentencesTest, SpanWrappedLinesButNotParagraphsOrListItems) {
  EXPECT_THAT(Split("\uFEFFWe went to see \r\n  Maria at\r\n9. Then\r\n \r\nno stop"),
              ElementsAre("We went to see Maria at 9.", "Then", "no stop"));
  EXPECT_THAT(
      Split("# Fruit\nBuy\n- an apple\n- a ripe\n  pear\n\nSteps\n1. wash\n2. eat\n---\nend"),
      ElementsAre("Fruit", "Buy", "an apple", "a ripe pear", "Steps", "wash", "eat", "end"));
}

TEST(SentencesTest, NeedALetterAndUtf8) {
  for (const char* text : {"", " \n\u00A0", "***", "12. 13!", "- ", "🦉"})
    EXPECT_THAT(Split(text), IsEmpty());
  EXPECT_THAT(SplitSentences("ab\xe2\x82"), IsRefused("not UTF-8 at byte 2"));
}

TEST(TranslateTest, HypothesesAndScoresMatchTransformers) {
  for (const Config& golden : TextCases("translation.json")) {
    const std::vector<Config> expected = golden.Children("outputs");
    TranslateRequest request = ToGerman({});
    for (const Config& output : expected) request.texts.push_back(output.String("source"));
    if (golden.Has("beam_size")) request.beam_size = golden.Int("beam_size");
    if (golden.Has("length_penalty")) request.length_penalty = golden.Float("length_penalty");
    SCOPED_TRACE(Cat(golden.String("model"), ", ", request.beam_size.value_or(0),
                     " beams, penalty ", request.length_penalty.value_or(1)));
    ASSERT_OK_AND_ASSIGN(const auto response,
                         ServedText(golden.String("model"))->Translate(request));
    ASSERT_EQ(response.translations.size(), expected.size());
    int tokens = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      const Translation& translation = response.translations[i];
      EXPECT_EQ(translation.text,
                std::string(absl::StripAsciiWhitespace(expected[i].String("text"))));
      if (expected[i].Has("score")) {
        EXPECT_NEAR(translation.score, expected[i].Float("score"), 1e-3);
      } else {
        EXPECT_LT(translation.score, 0);
      }
      tokens += expected[i].Ints("tokens").size();
    }
    EXPECT_EQ(response.usage.completion_tokens, tokens);
  }
}

TEST(TranslateTest, DocumentKeepsItsSpacingAndEverySentence) {
  ServedText t5("t5-gated");
  ASSERT_OK_AND_ASSIGN(
      const auto apart,
      t5->Translate(ToGerman({"The gate is shut.", "Dr. Lee has 2 keys.", "Thanks."})));
  const std::vector<Translation>& each = apart.translations;
  ASSERT_OK_AND_ASSIGN(const auto whole,
                       t5->Translate(ToGerman(
                           {" The gate\nis shut.  Dr. Lee has 2 keys.\r\n\r\n***\n- Thanks.\n"})));
  EXPECT_EQ(whole.translations[0].text,
            Cat(" ", each[0].text, "  ", each[1].text, "\r\n\r\n***\n- ", each[2].text, "\n"));
  EXPECT_NEAR(whole.translations[0].score, (each[0].score + each[1].score + each[2].score) / 3,
              1e-5);
  EXPECT_EQ(whole.usage.prompt_tokens, apart.usage.prompt_tokens);
}

TEST(TranslateTest, TextsWithoutLettersComeBackUnchanged) {
  ServedText t5("t5-gated");
  ASSERT_OK_AND_ASSIGN(const auto mixed,
                       t5->Translate(ToGerman({"", "   ", "***", "Good morning!"})));
  std::vector<std::string> texts;
  texts.reserve(mixed.translations.size());
  for (const Translation& translation : mixed.translations) texts.push_back(translation.text);
  EXPECT_THAT(texts, ElementsAre("", "   ", "***", "Goant"));
  EXPECT_EQ(t5->Translate(ToGerman({"42"}))->translations[0].text, "42");
}

TEST(TranslateTest, CutOutputSaysSoEvenWithAForcedEndToken) {
  for (const char* model : {"t5-gated", "marian"}) {
    TranslateRequest request = ToGerman({"Good morning!"});
    request.max_tokens = 3;
    request.beam_size = 1;
    ASSERT_OK_AND_ASSIGN(const auto response, ServedText(model)->Translate(request));
    EXPECT_EQ(response.translations[0].finish_reason, FinishReason::kLength) << model;
  }
}

TEST(TranslateTest, LongSourceIsRefusedOrCutAndMarked) {
  ServedText marian("marian");
  const auto of_tokens = [](int count) { return Repeated("the ", count - 1); };
  ASSERT_EQ(marian.model->Tokenize(of_tokens(64))->size(), 64);
  TranslateRequest request = ToGerman({of_tokens(63), of_tokens(64), of_tokens(65)});
  EXPECT_THAT(marian->Translate(request), IsRefused("texts[2] has 65 tokens, and the limit is 64"));
  request.truncate = true;
  ASSERT_OK_AND_ASSIGN(const auto response, marian->Translate(request));
  EXPECT_FALSE(response.translations[1].truncated);
  EXPECT_TRUE(response.translations[2].truncated);
  EXPECT_EQ(response.translations[2].score, response.translations[1].score);
}

TEST(TranslateTest, LanguagesAreMatchedAsTags) {
  ServedText t5("t5");
  EXPECT_THAT(t5.model->info().tasks, ElementsAre(Task::kTranslate, Task::kGenerate));
  EXPECT_THAT(t5.model->info().language_pairs, ElementsAre(Pair("en", "de"), Pair("en", "fr")));
  const auto score = [&](const char* source, const char* target) {
    return t5->Translate({{"Good night."}, source, target}).value().translations[0].score;
  };
  EXPECT_EQ(score("en-US", "DE_at"), score("en", "de"));
  EXPECT_EQ(score("eng", "deu"), score("en", "de"));
  EXPECT_NE(score("en", "fr"), score("en", "de"));
  for (const auto& [source, target] :
       {std::pair("de", "en"), std::pair("en", ""), std::pair("", "")}) {
    EXPECT_THAT(t5->Translate({{"a"}, source, target}), IsRefused("translates en to de, en to fr"));
  }
  ServedText marian("marian");
  EXPECT_OK(marian->Translate({{"a"}}));
  EXPECT_THAT(marian->Translate({{"a"}, "en", "fr"}), IsRefused("translates en to de"));
}

TEST(TranslateTest, PairsCanBeNamedAtLoad) {
  const LoadOptions options = {.compile = kInFloat.compile, .language_pairs = {{"de", "es"}}};
  ServedText t5("t5", options);
  ASSERT_OK_AND_ASSIGN(const auto response, t5->Translate({{"Tor"}}));
  EXPECT_EQ(response.usage.prompt_tokens,
            t5.model->Tokenize("translate German to Spanish: Tor")->size());
  EXPECT_THAT(t5->Translate(ToGerman({"a"})), IsRefused("translates de to es"));
  EXPECT_THAT(LoadModel(TestData("models/t5"), TextBackend(), {.language_pairs = {{"en", "qqq"}}}),
              IsRefused("\"qqq\""));

  EXPECT_THAT(ServedText("bart")->Translate({{"Tor"}}), IsRefused("names no language pair"));
  EXPECT_OK(ServedText("bart", options)->Translate({{"Tor"}}));
  EXPECT_THAT(LoadModel(TestData("models/llama"), TextBackend(), options),
              IsRefused("does not translate"));
}

TEST(TranslateTest, MarianWithSeveralTargetsGetsItsTargetsToken) {
  const EditedModel edited("marian");
  const std::filesystem::path vocabulary = edited.path() / "vocab.json";
  WriteBytes(vocabulary,
             absl::StrReplaceAll(ReadBytes(vocabulary), {{"^", ">>fra<<"}, {"~", ">>spa<<"}}));
  ServedText marian(edited.path());
  EXPECT_THAT(marian.model->info().language_pairs,
              ::testing::UnorderedElementsAre(Pair("en", "fra"), Pair("en", "spa")));
  ASSERT_OK_AND_ASSIGN(const auto response, marian->Translate({{"the"}, "en", "es"}));
  EXPECT_EQ(response.usage.prompt_tokens, 3);
  EXPECT_NE(response.translations[0].score,
            marian->Translate({{"the"}, "en", "fr"})->translations[0].score);
}

TEST(TranslateTest, BadRequestsNameTheField) {
  ServedText marian("marian");
  const std::pair<TranslateRequest, const char*> cases[] = {
      {{}, "texts is empty"},
      {{std::vector<std::string>(4097)}, "texts has 4097 items"},
      {{{std::string((4 << 20) + 1, 'a')}}, "the limit is 4194304"},
      {{{Repeated("Go! ", 32769)}}, "32769 sentences"},
      {{{"a", "\xff"}}, "texts[1] is not UTF-8"},
      {{{"Go. The " + Repeated("the ", 70)}}, "sentence 2 of texts[0] has"},
      {{{"a"}, Repeated("x", 65)}, "source_language has 65 bytes"},
      {{.texts = {"a"}, .beam_size = -1}, "beam_size is -1"},
      {{.texts = {"a"}, .length_penalty = std::numeric_limits<float>::quiet_NaN()},
       "length_penalty is nan"},
      {{.texts = {"a"}, .max_tokens = -5}, "max_tokens is -5"},
  };
  for (const auto& [request, message] : cases)
    EXPECT_THAT(marian->Translate(request), IsRefused(message));
}

}  // namespace
}  // namespace tessera::testing
