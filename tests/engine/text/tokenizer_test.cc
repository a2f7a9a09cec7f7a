#include "engine/text/tokenizer.h"

#include <algorithm>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "engine/text/stop_filter.h"
#include "engine/text/stream_decoder.h"
#include "engine/text/unicode.h"
#include "gtest/gtest.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using enum absl::StatusCode;
using ::testing::ElementsAre;
using Ids = std::vector<int32_t>;

constexpr std::array kKinds = {"wordpiece",     "bert_class", "byte_level", "bart_class",
                               "byte_fallback", "suffixes",   "t5_class",   "marian"};

std::filesystem::path Folder(std::string_view name) { return TestData(Cat("tokenizers/", name)); }

Tokenizer Tiny(std::string_view name) { return Tokenizer::Load(Folder(name)).value(); }

absl::StatusOr<Tokenizer> FromJson(std::string_view json) {
  const TemporaryFolder folder;
  WriteBytes(folder.path() / "tokenizer.json", json);
  return Tokenizer::Load(folder.path());
}

Ids Bare(const Tokenizer& tokenizer, std::string_view text) {
  return tokenizer.Encode(text, {.add_special_tokens = false}).value().ids;
}

std::string Repeat(std::string_view text, size_t count) {
  std::string out;
  for (size_t i = 0; i < count; ++i) out += text;
  return out;
}

std::vector<std::string> Stream(StreamDecoder decoder, const Ids& ids) {
  std::vector<std::string> parts;
  for (const int32_t id : ids) parts.push_back(decoder.Push(id));
  parts.push_back(decoder.Finish());
  return parts;
}

std::string Joined(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) text += part;
  return text;
}

TEST(TokenizerTest, IgnoreMergesLooksUpWholeWords) {
  const auto toy = [](std::string_view ignore) {
    return FromJson(Cat(R"({"model": {"type": "BPE", "merges": [], "ignore_merges": )", ignore,
                        R"(, "vocab": {"x": 0, "y": 1, "z": 2, "xyz": 3}}})"))
        .value();
  };
  EXPECT_THAT(Bare(toy("true"), "xyz"), ElementsAre(3));
  const Tokenizer merging = toy("false");
  EXPECT_THAT(Bare(merging, "xyz"), ElementsAre(0, 1, 2));
  EXPECT_THAT(Bare(merging, "xyz"), ElementsAre(0, 1, 2)) << "once the word has been seen";
}

TEST(TokenizerTest, IgnoresTheFilesOwnPaddingAndTruncation) {
  ASSERT_OK_AND_ASSIGN(const Tokenizer tokenizer, FromJson(R"({
      "truncation": {"max_length": 2}, "padding": {"strategy": {"Fixed": 8}, "pad_id": 0},
      "model": {"merges": [], "vocab": {"x": 0, "y": 1}}})"));
  EXPECT_THAT(tokenizer.Encode("yyy")->ids, ElementsAre(1, 1, 1));
}

TEST(TokenizerTest, FindsTokensAndRoles) {
  const Tokenizer tokenizer = Tiny("vocab_txt");
  EXPECT_EQ(tokenizer.SpecialToken("sep_token"), 3);
  EXPECT_EQ(tokenizer.SpecialToken("bos_token"), std::nullopt);
  EXPECT_EQ(tokenizer.FindToken("[MASK]"), 4);
  EXPECT_EQ(tokenizer.Token(1), "[UNK]");
  EXPECT_EQ(tokenizer.Decode(Ids{-1, tokenizer.size()}), "");
}

TEST(TokenizerTest, RefusesWhatItLacksByName) {
  const auto with = [](std::string_view step) {
    return FromJson(Cat(R"({"model": {"merges": [], "vocab": {"x": 0}}, )", step, "}"));
  };
  for (const char* key : {"normalizer", "pre_tokenizer", "post_processor", "decoder"}) {
    EXPECT_THAT(with(Cat("\"", key, R"(": {"type": "Novel"})")),
                FailsWith(kUnimplemented, Cat(key, R"(.type = "Novel")")));
  }
  EXPECT_THAT(with(R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(a"}})"),
              FailsWith(kUnimplemented, "pre_tokenizer.pattern"));
  EXPECT_THAT(with(R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[a&&b]"}})"),
              FailsWith(kUnimplemented, "its syntax at &&b"));
  EXPECT_THAT(with(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "/////w=="})"),
              FailsWith(kUnimplemented, "damaged"));
  EXPECT_THAT(
      with(R"("post_processor": {"type": "BertProcessing", "cls": ["x", 0], "sep": ["y", 7]})"),
      FailsWith(kInvalidArgument, "token 7"));
  EXPECT_THAT(FromJson(R"({"model": {"merges": [], "vocab": {"x": 0}, "dropout": 0.1}})"),
              FailsWith(kUnimplemented, "dropout"));
  EXPECT_THAT(FromJson(R"({"model": {"merges": ["x x"], "vocab": {"x": 0}}})"),
              FailsWith(kUnimplemented, "outside the vocabulary"));
  EXPECT_THAT(FromJson(R"({"model": {"merges": [], "vocab": {"x": 2000000000}}})"),
              FailsWith(kUnimplemented, "an id is an integer"));
  EXPECT_THAT(Tokenizer::Load(TemporaryFolder().path()), FailsWith(kNotFound, "tokenizer.json"));
}

TEST(TokenizerTest, ByteOrderMarksAndCarriageReturnsChangeNothing) {
  for (const char* name : {"vocab_txt", "merges_txt", "byte_level"}) {
    const TemporaryFolder folder;
    for (const auto& file : std::filesystem::directory_iterator(Folder(name))) {
      WriteBytes(folder.path() / file.path().filename(),
                 "\uFEFF" + absl::StrReplaceAll(ReadBytes(file.path()), {{"\n", "\r\n"}}));
    }
    ASSERT_OK_AND_ASSIGN(const Tokenizer tokenizer, Tokenizer::Load(folder.path()));
    EXPECT_EQ(Bare(tokenizer, "[PAD] The gate is shut"),
              Bare(Tiny(name), "[PAD] The gate is shut"));
  }
}

TEST(TokenizerTest, ADamagedSentencePieceModelIsRefusedOrStillGivesText) {
  const TemporaryFolder folder;
  std::filesystem::copy(Folder("marian"), folder.path());
  const std::string intact = ReadBytes(folder.path() / "source.spm");
  std::mt19937 random(3);
  int refused = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::string bytes = intact;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    WriteBytes(folder.path() / "source.spm", bytes);
    const absl::StatusOr<Tokenizer> tokenizer = Tokenizer::Load(folder.path());
    refused += tokenizer.ok() ? 0 : 1;
    if (tokenizer.ok()) {
      EXPECT_NE(tokenizer->Decode(Bare(*tokenizer, "The ﬁrst gate\tis shut, Ａ 東")), "");
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(TokenizerTest, RefusesBrokenUtf8) {
  const Tokenizer tokenizer = Tiny("byte_level");
  for (const char* text :
       {"ab\xFF", "ab\xC3", "ab\xC0\x80", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80"}) {
    EXPECT_THAT(tokenizer.Encode(text), FailsWith(kInvalidArgument, "not UTF-8 at byte 2"));
    EXPECT_THAT(tokenizer.EncodePair("a", text), FailsWith(kInvalidArgument, "not UTF-8"));
  }
}

TEST(TokenizerTest, TheLimitCountsSpecialTokens) {
  const Tokenizer tokenizer = Tiny("wordpiece");
  EXPECT_FALSE(tokenizer.Encode("a a a", {.max_tokens = 5, .truncate = true})->truncated);
  EXPECT_TRUE(tokenizer.Encode("a a a", {.max_tokens = 4, .truncate = true})->truncated);
  EXPECT_THAT(tokenizer.Encode("a a a", {.max_tokens = 4}),
              FailsWith(kOutOfRange, "has 5 tokens, and the limit is 4"));
  EXPECT_THAT(tokenizer.Encode("a", {.max_tokens = 1, .truncate = true}),
              FailsWith(kOutOfRange, "the limit is 1"));
  EXPECT_THAT(tokenizer.Encode(Repeat("a ", 100000), {.max_tokens = 4}),
              FailsWith(kOutOfRange, "has at least"));
}

TEST(TokenizerTest, StoppingEarlyGivesTheTokensOfTheWholeText) {
  for (const char* name : kKinds) {
    const Tokenizer tokenizer = Tiny(name);
    const bool from_left = name == std::string_view("bert_class");
    for (const std::string& text : {Repeat("the gate, 東京 is shut. ", 3000),
                                    Repeat(" ", 50000) + Repeat("é ferry ", 9000)}) {
      Ids all = Bare(tokenizer, text);
      all.erase(from_left ? all.begin() : all.begin() + 99, from_left ? all.end() - 99 : all.end());
      EXPECT_EQ(tokenizer.Encode(text, {false, 99, true})->ids, all) << name;
    }
  }
}

TEST(TokenizerTest, ReadsOnlySoFarInSearchOfTokens) {
  const Tokenizer tokenizer = Tiny("wordpiece");
  const std::string blank(4 << 20, ' ');
  EXPECT_TRUE(tokenizer.Encode(blank, {.max_tokens = 9}).ok());
  EXPECT_THAT(tokenizer.Encode(blank + "a", {.max_tokens = 9, .truncate = true}),
              FailsWith(absl::StatusCode::kInvalidArgument, "so few tokens is 4194304"));
  EXPECT_TRUE(
      tokenizer.Encode(Repeat("a ", 999) + blank, {.max_tokens = 9, .truncate = true}).ok());
}

// Each would take hours in quadratic time.
TEST(TokenizerTest, HugeWordsSurviveARoundTrip) {
  const std::string word = Repeat("theer", 200000);
  for (const char* name : {"byte_level", "byte_fallback", "t5_class", "marian"}) {
    const Tokenizer tokenizer = Tiny(name);
    EXPECT_TRUE(tokenizer.Decode(Bare(tokenizer, word)) == word) << name;
  }
  const Tokenizer bert = Tiny("wordpiece");
  EXPECT_THAT(Bare(bert, word), ElementsAre(1));
  EXPECT_EQ(Bare(bert, "a" + Repeat("\u0301\u0316", 500000)), Bare(bert, "a"));
}

TEST(TokenizerTest, ThreadsShareATokenizer) {
  const std::string text = Repeat("The keeper doesn't answer the morning papers. ", 200);
  const Tokenizer shared = Tiny("byte_level");
  std::vector<Ids> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Ids& ids : results) threads.emplace_back([&] { ids = Bare(shared, text); });
  }
  EXPECT_THAT(results, ::testing::Each(Bare(Tiny("byte_level"), text)));
}

TEST(StreamDecoderTest, SendsEachCharacterWhenItIsComplete) {
  for (const char* name : {"byte_level", "byte_fallback"}) {
    const Tokenizer tokenizer = Tiny(name);
    Ids ids = Bare(tokenizer, "눈🦉");
    ids.erase(ids.begin(), ids.end() - 7);
    EXPECT_THAT(Stream(StreamDecoder(tokenizer), ids),
                ElementsAre("", "", "눈", "", "", "", "🦉", ""));
    ids.resize(5);
    const bool each_byte = name == std::string_view("byte_fallback");
    EXPECT_THAT(Stream(StreamDecoder(tokenizer), ids),
                ElementsAre("", "", "눈", "", "", each_byte ? "\uFFFD\uFFFD" : "\uFFFD"));
  }
}

TEST(StreamDecoderTest, KeepsTheFirstSpaceAfterAPrompt) {
  for (const char* name : {"wordpiece", "byte_level", "llama_class", "suffixes", "t5_class"}) {
    const Tokenizer tokenizer = Tiny(name);
    Ids output = Bare(tokenizer, "Count: one two three");
    output.erase(output.begin(), output.begin() + Bare(tokenizer, "Count:").size());
    EXPECT_EQ(Joined(Stream(StreamDecoder(tokenizer, tokenizer.Encode("Count:")->ids), output)),
              " one two three")
        << name;
  }
}

TEST(StreamDecoderTest, RandomTokensGiveOnlyValidText) {
  std::mt19937 random(5);
  for (const char* name : kKinds) {
    const Tokenizer tokenizer = Tiny(name);
    Ids ids(2000);
    for (int32_t& id : ids) id = static_cast<int32_t>(random() % tokenizer.size());
    for (const std::string& part : Stream(StreamDecoder(tokenizer), ids)) {
      ASSERT_TRUE(IsUtf8(part)) << name;
    }
  }
}

TEST(StopFilterTest, HoldsBackAPossibleStart) {
  StopFilter filter({"END!", ""});
  EXPECT_EQ(filter.Push("ok E"), "ok ");
  EXPECT_EQ(filter.Push("ND"), "");
  EXPECT_FALSE(filter.stopped());
  EXPECT_EQ(filter.Push("!x"), "");
  EXPECT_TRUE(filter.stopped());
  EXPECT_EQ(filter.Push("more") + filter.Finish(), "");
}

TEST(StopFilterTest, AgreesWithASearchOfTheWholeText) {
  std::mt19937 random(9);
  const auto letters = [&](size_t count) {
    std::string text;
    while (count-- > 0) text += random() % 2 == 0 ? "é" : "è";
    return text;
  };
  for (int trial = 0; trial < 500; ++trial) {
    const std::vector<std::string> stops = {letters(5), letters(3 + random() % 4)};
    StopFilter filter(stops);
    std::string text;
    std::string sent;
    for (int i = 0; i < 8; ++i) {
      const std::string part = letters(random() % 4);
      text += part;
      sent += filter.Push(part);
      ASSERT_TRUE(IsUtf8(sent));
    }
    std::pair first_stop(std::string::npos, text.size());  // Its end, then its start.
    for (const std::string& stop : stops) {
      const size_t start = text.find(stop);
      if (start != std::string::npos)
        first_stop = std::min(first_stop, {start + stop.size(), start});
    }
    EXPECT_EQ(filter.stopped(), first_stop.first != std::string::npos);
    EXPECT_EQ(sent + filter.Finish(), text.substr(0, first_stop.second));
  }
}

}  // namespace
}  // namespace tessera::testing
