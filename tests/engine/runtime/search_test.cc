#include "engine/runtime/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "engine/runtime/logits.h"
#include "engine/runtime/scans.h"
#include "engine/weights/config.h"
#include "hwy/targets.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// The table model of tests/reference/search_goldens.py, and what transformers does with it.
class SearchTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(golden_, Config::Load(TestData("searches.json")));
    for (const Config& row : golden_.Children("table")) {
      const std::vector<double> logits = row.Floats("logits");
      table_.emplace_back(logits.begin(), logits.end());
    }
  }

  static DecodeRequest RequestOf(const Config& c) {
    using enum DecodeOptions::EarlyStopping;
    DecodeRequest request{.prompt = c.Ints("prompt")};
    DecodeOptions& o = request.options;
    o.max_new_tokens = c.Int("max_new_tokens", 1);
    o.min_new_tokens = c.Int("min_new_tokens", 0);
    o.eos_tokens = c.Ints("eos_token_id");
    o.temperature = c.Float("temperature", 0);
    o.top_k = c.Int("top_k", 0);
    o.top_p = c.Float("top_p", 1);
    o.min_p = c.Float("min_p", 0);
    o.repetition_penalty = c.Float("repetition_penalty", 1);
    o.no_repeat_ngram_size = c.Int("no_repeat_ngram_size", 0);
    for (const Config& word : c.Children("bad_words_ids")) o.bad_words.push_back(word.Ints("ids"));
    o.suppress_tokens = c.Ints("suppress_tokens");
    if (c.Has("forced_bos_token_id")) o.forced_bos_token = c.Int("forced_bos_token_id");
    o.forced_eos_tokens = c.Ints("forced_eos_token_id");
    o.renormalize_logits = c.Bool("renormalize_logits", false);
    o.beam_size = c.Int("num_beams", 1);
    o.length_penalty = c.Float("length_penalty", 1);
    const std::string early = c.String("early_stopping", "false");
    if (early != "false") o.early_stopping = early == "true" ? kWhenFull : kNever;
    return request;
  }

  std::vector<float>& LogitsAfter(std::span<const int32_t> tokens) {
    size_t row = 0;
    for (const int32_t token : tokens) row = (row * 7 + token + 1) % table_.size();
    return table_[row];
  }

  absl::StatusOr<Decoded> Run(const DecodeRequest& request) {
    const std::unique_ptr<Search> search =
        request.options.beam_size > 1 ? MakeBeamSearch(request) : MakeSinglePathSearch(request);
    for (steps_ = 1;; ++steps_) {
      for (int branch = 0; branch < search->branches(); ++branch) {
        search->Score(branch, 0, LogitsAfter(search->tokens(branch)));
      }
      TESSERA_ASSIGN_OR_RETURN(const std::span<const int> parents, search->Advance());
      if (parents.empty()) return search->TakeResult();
    }
  }

  Config golden_;
  std::vector<std::vector<float>> table_;
  int steps_ = 0;
};

TEST_F(SearchTest, GivesTheTokensAndScoresOfTransformersInNoMoreSteps) {
  const std::vector<Config> cases = golden_.Children("searches");
  ASSERT_EQ(cases.size(), 200);
  int steps_saved = 0;
  for (size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(i);
    const DecodeRequest request = RequestOf(cases[i]);
    const DecodeOptions& options = request.options;
    std::vector<int32_t> expected = cases[i].Ints("tokens");
    const bool has_end = std::ranges::count(options.eos_tokens, expected.back()) > 0;
    const bool forced =
        !options.forced_eos_tokens.empty() && std::ssize(expected) == options.max_new_tokens;
    if (has_end) expected.pop_back();

    ASSERT_OK_AND_ASSIGN(const Decoded decoded, Run(request));

    EXPECT_EQ(decoded.tokens, expected);
    EXPECT_EQ(decoded.finish_reason,
              has_end && !forced ? FinishReason::kStop : FinishReason::kLength);
    if (options.beam_size == 1) continue;
    const double score = cases[i].Float("score");
    EXPECT_NEAR(decoded.score, score, 2e-6 * (1 + std::abs(score)));
    EXPECT_LE(steps_, cases[i].Int("steps"));
    steps_saved += cases[i].Int("steps") - steps_;
  }
  EXPECT_GT(steps_saved, 0);
  EXPECT_OK(golden_.status());
}

TEST_F(SearchTest, SamplersFollowTheDistributionsOfTransformers) {
  constexpr int kDraws = 4000;
  constexpr int kSpacing = 61;  // Spreads the tokens over several blocks.
  const std::vector<Config> cases = golden_.Children("samplers");
  ASSERT_EQ(cases.size(), 10);
  for (size_t i = 0; i < cases.size(); ++i) {
    DecodeRequest request = RequestOf(cases[i]);
    const std::vector<float>& logits = LogitsAfter(request.prompt);
    std::vector<float> row(logits.size() * kSpacing, -kInfinity);
    for (size_t token = 0; token < logits.size(); ++token) row[token * kSpacing] = logits[token];

    std::vector<int> counts(logits.size());
    for (int draw = 0; draw < kDraws; ++draw) {
      request.options.seed = draw / 50;
      const int32_t token = ChooseToken(row, Largest(row), request.options, draw % 50);
      ASSERT_EQ(token % kSpacing, 0);
      ++counts[token / kSpacing];
    }

    const std::vector<double> probabilities = cases[i].Floats("probabilities");
    for (size_t token = 0; token < counts.size(); ++token) {
      const double p = probabilities[token];
      const double four_deviations = 4 * std::sqrt(kDraws * p * (1 - p));
      EXPECT_NEAR(counts[token], kDraws * p, std::ceil(four_deviations))
          << "sampler " << i << ", token " << token;
    }
  }
}

TEST_F(SearchTest, LogprobsAreThoseOfTheModelWhateverThePenalty) {
  for (const int beams : {1, 3}) {
    const DecodeRequest request{
        .prompt = {4, 9},
        .options = {
            .max_new_tokens = 8, .repetition_penalty = 1.5, .beam_size = beams, .logprobs = true}};
    ASSERT_OK_AND_ASSIGN(const Decoded decoded, Run(request));
    ASSERT_EQ(decoded.logprobs.size(), 8);

    std::vector<int32_t> tokens = request.prompt;
    for (size_t i = 0; i < decoded.tokens.size(); ++i) {
      const std::vector<float>& logits = LogitsAfter(tokens);
      double sum = 0;
      for (const double logit : logits) sum += std::exp(logit);
      EXPECT_NEAR(decoded.logprobs[i], logits[decoded.tokens[i]] - std::log(sum), 1e-5);
      tokens.push_back(decoded.tokens[i]);
    }
    if (beams > 1) continue;
    EXPECT_NEAR(decoded.score, std::reduce(decoded.logprobs.begin(), decoded.logprobs.end()) / 8,
                1e-5);
  }
}

TEST_F(SearchTest, TheTokenCallbackCanEndTheText) {
  for (const int beams : {1, 3}) {
    DecodeRequest request{.prompt = {4}, .options = {.max_new_tokens = 8, .beam_size = beams}};
    ASSERT_OK_AND_ASSIGN(const Decoded whole, Run(request));
    std::vector<int32_t> seen;
    request.on_token = [&](int32_t token, float) {
      seen.push_back(token);
      return seen.size() < 3;
    };

    ASSERT_OK_AND_ASSIGN(const Decoded cut, Run(request));

    EXPECT_THAT(seen, ElementsAre(whole.tokens[0], whole.tokens[1], whole.tokens[2]));
    EXPECT_EQ(cut.tokens, seen);
    EXPECT_EQ(cut.finish_reason, FinishReason::kStop);
  }
}

TEST_F(SearchTest, ALogitThatIsNotFiniteIsAnErrorEvenIfItsTokenIsBanned) {
  for (const float fault : {kNan, kInfinity}) {
    LogitsAfter(std::vector{4})[19] = fault;
    for (DecodeOptions options : {DecodeOptions{}, {.temperature = 1}, {.beam_size = 2}}) {
      options.max_new_tokens = 2;
      options.suppress_tokens = {19};
      EXPECT_THAT(Run({.prompt = {4}, .options = options}),
                  FailsWith(absl::StatusCode::kInternal, "NaN or infinite"));
    }
  }
}

TEST_F(SearchTest, BanningEveryTokenIsAnError) {
  for (const int beams : {1, 2}) {
    const DecodeOptions options{
        .max_new_tokens = 30, .no_repeat_ngram_size = 1, .beam_size = beams};
    EXPECT_THAT(Run({.prompt = {4}, .options = options}),
                FailsWith(absl::StatusCode::kInvalidArgument, "ban every token"));
  }
}

TEST(ChooseTokenTest, ExtremeSettingsStillGiveTheBestToken) {
  const std::vector<float> row = {-3, 0, -kInfinity, -1e-3F};
  for (const DecodeOptions& options : {DecodeOptions{},
                                       {.temperature = 1e-44F},
                                       {.temperature = 1e38F, .top_k = 1},
                                       {.temperature = 1, .min_p = 1}}) {
    for (int position = 0; position < 20; ++position) {
      EXPECT_EQ(ChooseToken(row, 0, options, position), 1);
    }
  }
}

// Once for each instruction set that Highway can use here.
class ScansTest : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};
INSTANTIATE_TEST_SUITE_P(, ScansTest, ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

TEST_P(ScansTest, MatchPlainLoopsAtSizesAroundVectorsAndBlocks) {
  std::mt19937 engine(3);
  for (const int size : {1, 7, 16, 17, 511, 513, 50257}) {
    SCOPED_TRACE(size);
    std::vector<float> row(size);
    // Few distinct values, so that there are ties.
    for (float& value : row) value = static_cast<float>(engine() % 400) / 16 - 120;
    const float largest = std::ranges::max(row);
    double sum = 0;
    for (const double value : row) sum += std::exp(value - largest);
    std::vector<int32_t> ranked(size);
    std::iota(ranked.begin(), ranked.end(), 0);
    std::ranges::sort(ranked, {}, [&](int token) { return std::pair(-row[token], token); });

    EXPECT_EQ(Largest(row), largest);
    EXPECT_NEAR(SumOfExponentials(row, largest), sum, 1e-6 * sum);
    EXPECT_EQ(ChooseToken(row, largest, {}, 0), ranked[0]);
    for (const int count : {1, 9, 300}) {
      EXPECT_EQ(BestTokens(row, count),
                std::vector(ranked.begin(), ranked.begin() + std::min(count, size)));
    }
    const DecodeOptions sampling{.temperature = 2, .top_k = 3, .top_p = 0.9F};
    EXPECT_GE(row[ChooseToken(row, largest, sampling, 0)], row[ranked[std::min(size, 3) - 1]]);

    for (const int at : {0, size / 2, size - 1}) {
      std::vector<float> faulty = row;
      faulty[at] = kNan;
      EXPECT_TRUE(std::isnan(Largest(faulty))) << at;
    }
    EXPECT_THAT(BestTokens(std::vector(size, -kInfinity), 2), IsEmpty());
  }
}

}  // namespace
}  // namespace tessera::testing
