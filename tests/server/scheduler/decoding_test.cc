// Continuous batching and KV pages, through the scheduler.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/server/scheduler/rig.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using ::testing::Le;
using ::testing::Pair;
using enum absl::StatusCode;

class SameAnswerTest : public ::testing::TestWithParam<Precision> {
 protected:
  void SetUp() override {
    Rig rig(models_, Plain());
    for (int i = 0; i < 32; ++i) {
      requests_.push_back(RandomRequest(engine_, /*with_source=*/i % 2 == 1, 50));
    }
    // Some begin alike.
    for (int i = 8; i < 32; i += 2) {
      std::vector<int32_t>& prompt = requests_[i].prompt;
      prompt.insert(prompt.begin(), requests_[i - 6].prompt.begin(), requests_[i - 6].prompt.end());
    }
    // Crosses the first boundary between runs of attention.
    requests_[0].prompt = RandomTokens(engine_, 250);
    requests_[0].options = {.max_new_tokens = 20, .logprobs = true, .prompt_logprobs = true};
    for (const DecodeRequest& request : requests_) {
      ASSERT_OK_AND_ASSIGN(const Decoded decoded, rig.DecodeAlone(request));
      alone_.push_back(decoded);
    }
    rows_alone_ = rig.writer.metrics.rows + rig.translator.metrics.rows;
  }

  // Sends the requests a few turns apart, and returns how many rows were computed twice.
  int ExpectSameAnswers(Rig& rig) {
    std::vector<DecodeOutcome> outcomes;
    for (const DecodeRequest& request : requests_) {
      outcomes.push_back(rig.Decode({request}));
      for (size_t turns = engine_() % 4; turns > 0; --turns) rig.scheduler.Poll();
    }
    rig.RunUntilIdle();
    for (size_t i = 0; i < outcomes.size(); ++i) {
      const Decoded& decoded = outcomes[i]->result.value().value()[0];
      EXPECT_EQ(Bits(decoded), Bits(alone_[i])) << "request " << i;
      cached_tokens_ += decoded.cached_tokens;
    }
    EXPECT_EQ(rig.writer.metrics.kv_usage + rig.translator.metrics.kv_usage, 0);
    return rig.writer.metrics.rows + rig.translator.metrics.rows - rows_alone_;
  }

  Models models_{GetParam()};
  std::mt19937 engine_{11};
  std::vector<DecodeRequest> requests_;
  std::vector<Decoded> alone_;
  int rows_alone_ = 0;
  int cached_tokens_ = 0;
};
INSTANTIATE_TEST_SUITE_P(, SameAnswerTest, ::testing::Values(Precision::kInt8, Precision::kFloat32),
                         [](const auto& instance) {
                           return instance.index == 0 ? "Int8" : "Float";
                         });

TEST_P(SameAnswerTest, AmongStaggeredOthersOnTwoThreads) {
  Models threaded(GetParam(), /*threads=*/2);
  Rig rig(threaded, Plain());
  EXPECT_EQ(ExpectSameAnswers(rig), 0);
  for (const Metrics* metrics : {&rig.writer.metrics, &rig.translator.metrics}) {
    EXPECT_GT(std::ranges::max(metrics->batches).first, 8);
  }
}

TEST_P(SameAnswerTest, WithAnyChunkSize) {
  for (const int rows : {1, 7, 16, 37}) {
    Rig rig(models_, {.max_batch_tokens = rows});
    ASSERT_OK_AND_ASSIGN(const Decoded decoded, rig.DecodeAlone(requests_[0]));
    EXPECT_EQ(Bits(decoded), Bits(alone_[0]));
    EXPECT_THAT(rig.writer.metrics.batches, Each(Pair(1, Le(rows))));
    ExpectSameAnswers(rig);
  }
}

TEST_P(SameAnswerTest, AfterPreemptionAndWithPausesAtEveryNode) {
  for (const absl::Duration slice : {absl::Seconds(1), absl::ZeroDuration()}) {
    Rig rig(models_, Plain({.kv_cache_bytes = BytesOfTokens(models_, 512),
                            .max_batch_tokens = 24,
                            .time_slice = slice}));
    EXPECT_GT(ExpectSameAnswers(rig), 0);
  }
}

TEST_P(SameAnswerTest, WithCachedPrefixesAndDraftsAmidEvictionAndPreemption) {
  models_.device.time_per_kernel = absl::Milliseconds(1);
  for (const auto& [pool, idle] : {std::pair{8192, 8192}, {8192, 96}, {512, 512}}) {
    Rig rig(models_, {.kv_cache_bytes = BytesOfTokens(models_, pool),
                      .prefix_cache_bytes = BytesOfTokens(models_, idle),
                      .max_batch_items = 6,
                      .max_batch_tokens = 40});
    cached_tokens_ = 0;
    ExpectSameAnswers(rig);
    ExpectSameAnswers(rig);
    EXPECT_GT(cached_tokens_, 0);
    for (const Metrics* metrics : {&rig.writer.metrics, &rig.translator.metrics}) {
      EXPECT_GT(metrics->accepted, 0);
      EXPECT_GT(metrics->drafted, metrics->accepted);
    }
  }
}

TEST_P(SameAnswerTest, AsWhenTheTextIsForced) {
  for (size_t i = 0; i < requests_.size(); ++i) {
    const DecodeRequest& request = requests_[i];
    std::vector<int32_t> tokens = request.prompt;
    tokens.insert(tokens.end(), alone_[i].tokens.begin(), alone_[i].tokens.end());
    Decoder& decoder = request.source.empty() ? *models_.writer : *models_.translator;
    ASSERT_OK_AND_ASSIGN(const HostTensor logits, decoder.Logits({request.source, tokens}));

    std::vector<float> logprobs = alone_[i].prompt_logprobs;
    ASSERT_EQ(logprobs.size(), request.options.prompt_logprobs ? request.prompt.size() - 1 : 0);
    logprobs.insert(logprobs.end(), alone_[i].logprobs.begin(), alone_[i].logprobs.end());
    size_t position = tokens.size() - 1 - logprobs.size();
    for (const float logprob : logprobs) {
      const std::span<const float> row = logits.row(position);
      double sum = 0;
      for (const double logit : row) sum += std::exp(logit);
      EXPECT_NEAR(logprob, row[tokens[++position]] - std::log(sum), 1e-5) << "request " << i;
    }
  }
}

class DecodingTest : public ::testing::Test {
 protected:
  DecodeRequest Prompt(int tokens, int new_tokens, int beams = 1) {
    return {.prompt = RandomTokens(engine_, tokens),
            .options = {.max_new_tokens = new_tokens, .beam_size = beams}};
  }

  Models models_;
  std::mt19937 engine_{5};
};

TEST_F(DecodingTest, APoolOf128TokensRefusesWhatCannotFitAndFinishesTheRest) {
  Rig rig(models_, {.kv_cache_bytes = BytesOfTokens(models_, 128)});
  const DecodeOutcome short_one = rig.Decode({Prompt(5, 5)});
  const std::array growing = {rig.Decode({Prompt(20, 90)}), rig.Decode({Prompt(20, 90)})};
  const DecodeOutcome too_long = rig.Decode({Prompt(200, 5)});

  rig.scheduler.Poll();
  rig.scheduler.Poll();
  EXPECT_THAT(too_long->result.value(),
              FailsWith(kInvalidArgument, Cat("200 tokens and needs ", BytesOfTokens(models_, 208),
                                              " bytes of KV cache, but there are only ",
                                              BytesOfTokens(models_, 128))));
  rig.RunUntilIdle();

  EXPECT_EQ(short_one->result.value().value()[0].tokens.size(), 5);
  for (const DecodeOutcome& outcome : growing) {
    EXPECT_EQ(outcome->result.value().value()[0].tokens.size(), 90);
  }
}

TEST_F(DecodingTest, ASequenceThatAloneOutgrowsThePoolEndsWithLength) {
  Rig rig(models_, {.kv_cache_bytes = BytesOfTokens(models_, 128)});
  // The last token is not cached. Three beams share one page, and have two each.
  for (const auto& [prompt, beams, expected] :
       {std::array{20, 1, 109}, {128, 1, 1}, {20, 3, 29}, {120, 4, 1}}) {
    ASSERT_OK_AND_ASSIGN(const Decoded decoded, rig.DecodeAlone(Prompt(prompt, 1 << 30, beams)));
    EXPECT_EQ(decoded.tokens.size(), expected);
    EXPECT_EQ(decoded.finish_reason, FinishReason::kLength);
  }
}

TEST_F(DecodingTest, TheOldestFinishesInAPoolThatAnotherModelHasFragmented) {
  const size_t bytes = BytesOfTokens(models_, 128);
  const DecodeRequest request = Prompt(3, 126);
  ASSERT_OK_AND_ASSIGN(const Decoded expected, Rig(models_).DecodeAlone(request));
  Rig rig(models_, {.kv_cache_bytes = bytes});
  const DecodeOutcome oldest = rig.Decode({request});
  rig.scheduler.Poll();
  const DecodeOutcome other = rig.Decode(
      {{.source = RandomTokens(engine_, 9), .prompt = {1}, .options = {.max_new_tokens = 40}}});

  rig.RunUntilIdle();

  EXPECT_EQ(Bits(oldest->result.value().value()[0]), Bits(expected));
  EXPECT_OK(other->result.value());
  EXPECT_GT(rig.writer.metrics.rows, 128);
}

TEST_F(DecodingTest, CancellingAtAnyMomentFreesEveryPage) {
  // Chunks, pauses and a small pool put the three in every state in turn: queued, in the encoder,
  // in prefill, decoding, pre-empted and in mid-beam.
  Rig rig(models_, {.kv_cache_bytes = BytesOfTokens(models_, 112),
                    .max_batch_tokens = 8,
                    .time_slice = absl::Microseconds(200)});
  DecodeRequest translation = Prompt(1, 20, 2);
  translation.source = RandomTokens(engine_, 10);
  const std::array requests = {Prompt(28, 40), translation, Prompt(14, 12, 3)};
  int cancelled = 1;
  for (int turns = 0; cancelled > 0; ++turns) {
    std::vector<DecodeOutcome> outcomes;
    outcomes.reserve(requests.size());
    for (const DecodeRequest& request : requests) outcomes.push_back(rig.Decode({request}));
    for (int turn = 0; turn < turns; ++turn) rig.scheduler.Poll();
    for (const DecodeOutcome& outcome : outcomes) outcome->job->Cancel();
    const int rows = rig.writer.metrics.rows + rig.translator.metrics.rows;

    rig.RunUntilIdle();

    ASSERT_EQ(rig.writer.metrics.kv_usage + rig.translator.metrics.kv_usage, 0) << turns;
    ASSERT_EQ(rig.writer.metrics.rows + rig.translator.metrics.rows, rows) << turns;
    cancelled = std::ranges::count_if(outcomes, [](const DecodeOutcome& outcome) {
      return absl::IsCancelled(outcome->result.value().status());
    });
  }
  // Only an empty pool has room for this.
  EXPECT_EQ(rig.DecodeAlone(Prompt(112, 1)).value().tokens.size(), 1);
}

TEST_F(DecodingTest, OneRequestsErrorDoesNotReachAnother) {
  for (const Precision precision : {Precision::kInt8, Precision::kFloat32}) {
    Models models(precision);
    Rig rig(models);
    const DecodeRequest good = Prompt(9, 40);
    ASSERT_OK_AND_ASSIGN(const Decoded expected, rig.DecodeAlone(good));
    DecodeRequest poisoned = Prompt(40, 5);
    poisoned.prompt[2] = kPoisonToken;
    poisoned.on_token = [](int32_t, float) {
      ADD_FAILURE() << "NaN became a token";
      return true;
    };

    const DecodeOutcome nan = rig.Decode({poisoned});
    const DecodeOutcome first = rig.Decode({good});
    const DecodeOutcome past_positions = rig.Decode({Prompt(kPositions - 3, 9)});
    rig.RunUntilIdle();

    EXPECT_THAT(nan->result.value(), FailsWith(kInternal, "NaN"));
    EXPECT_THAT(past_positions->result.value(), FailsWith(kInvalidArgument, Cat(kPositions)));
    EXPECT_EQ(Bits(first->result.value().value()[0]), Bits(expected));
    // It reuses the pages in which the NaNs still lie.
    EXPECT_EQ(Bits(rig.DecodeAlone(good).value()), Bits(expected));
  }
}

TEST_F(DecodingTest, BadRequestsAreRefusedByName) {
  Rig rig(models_);
  const auto expect_refusal = [&](DecodeOptions options, const char* message) {
    options.max_new_tokens = 1;
    EXPECT_THAT(rig.DecodeAlone({.prompt = {1}, .options = options}),
                FailsWith(kInvalidArgument, message));
  };
  expect_refusal({.temperature = -1}, "temperature is -1");
  expect_refusal({.temperature = std::numeric_limits<float>::infinity()}, "temperature is inf");
  expect_refusal({.top_p = std::numeric_limits<float>::quiet_NaN()}, "top_p is nan");
  expect_refusal({.repetition_penalty = 0}, "repetition_penalty is 0");
  expect_refusal({.beam_size = 257}, "beam_size is 257, but must be from 1 to 256");
  expect_refusal({.temperature = 1, .beam_size = 2}, "0 when beam_size is above 1");
  expect_refusal({.bad_words = {{1, 50}}}, "bad_words has token 50");
  expect_refusal({.forced_bos_token = -1}, "forced_bos_token has token -1");
  EXPECT_THAT(rig.DecodeAlone(Prompt(0, 1)), FailsWith(kInvalidArgument, "no tokens"));
  EXPECT_THAT(rig.DecodeAlone(Prompt(1, 0)), FailsWith(kInvalidArgument, "max_new_tokens is 0"));
  EXPECT_THAT(rig.writer.metrics.batches, ::testing::IsEmpty());
}

TEST_F(DecodingTest, IgnoreEosTreatsTheEndTokenAsText) {
  Rig rig(models_);
  DecodeRequest request = Prompt(4, 6);
  ASSERT_OK_AND_ASSIGN(const Decoded whole, rig.DecodeAlone(request));
  request.options.eos_tokens = {whole.tokens[0]};
  EXPECT_EQ(rig.DecodeAlone(request).value().tokens.size(), 0);
  request.options.ignore_eos = true;
  EXPECT_EQ(rig.DecodeAlone(request).value().tokens, whole.tokens);
}

TEST_F(DecodingTest, ALonePromptIsReadInLargeChunksButNotBesideAStream) {
  Rig rig(models_);
  const Metrics& metrics = rig.writer.metrics;
  ASSERT_OK(rig.DecodeAlone(Prompt(300, 1)));
  EXPECT_THAT(metrics.batches, ::testing::ElementsAre(Pair(1, 300)));

  Rig shared(models_, Plain());
  const DecodeOutcome stream = shared.Decode({Prompt(1, 300)});
  shared.scheduler.Poll();
  const DecodeOutcome long_prompt = shared.Decode({Prompt(300, 1)});
  const DecodeOutcome short_prompt = shared.Decode({Prompt(10, 1)});
  while (!short_prompt->result) shared.scheduler.Poll();
  EXPECT_FALSE(long_prompt->result);
  shared.RunUntilIdle();
  EXPECT_THAT(shared.writer.metrics.batches, Each(Pair(Le(3), Le(17))));
  EXPECT_EQ(shared.writer.metrics.batches.size(), 300);
}

TEST_F(DecodingTest, AStreamKeepsAThirdOfItsPaceBesideALongPromptOrAnotherModel) {
  for (const int wait : {0, 100, 1000}) {
    models_.device.time_per_kernel = absl::Microseconds(wait);
    for (const bool same_model : {true, false}) {
      Rig rig(models_, Plain());
      const std::vector<absl::Duration>& gaps = rig.writer.metrics.next_tokens;
      ASSERT_OK(rig.DecodeAlone(Prompt(300, 1)));  // Measures how fast prompts are read.
      const DecodeOutcome stream = rig.Decode({Prompt(1, kPositions)});
      while (gaps.size() < 3) rig.scheduler.Poll();
      const absl::Duration alone = gaps.back();
      // One slow step must not become the measure of what the prompt may take.
      models_.device.time_per_row *= 10;
      while (gaps.size() < 4) rig.scheduler.Poll();
      models_.device.time_per_row /= 10;
      const size_t before = gaps.size();
      const absl::Time start = models_.device.now;
      if (same_model) {
        const DecodeOutcome prompt = rig.Decode({Prompt(300, 1)});
        while (!prompt->result) rig.scheduler.Poll();
      } else {
        const ForwardOutcome texts = rig.Classify({10, RandomTokens(engine_, 300)});
        while (!texts->result && !stream->result) rig.scheduler.Poll();
      }
      const double pace =
          (gaps.size() - before) * absl::FDivDuration(alone, models_.device.now - start);
      EXPECT_GT(pace, 1.0 / 3) << wait << " " << same_model;
      EXPECT_LT(pace, 2.0 / 3) << wait << " " << same_model;
    }
  }
}

TEST_F(DecodingTest, TheObserverHearsOfEachToken) {
  Rig rig(models_);
  const DecodeOutcome outcome = rig.Decode({Prompt(20, 4), Prompt(7, 3)});
  models_.device.now += absl::Seconds(2);
  rig.scheduler.Poll();
  const Metrics& metrics = rig.writer.metrics;
  EXPECT_EQ(metrics.kv_usage, static_cast<double>(BytesOfTokens(models_, 48)) /
                                  rig.scheduler.ReserveKvCache().value());
  rig.RunUntilIdle();

  EXPECT_THAT(metrics.queue_durations, ::testing::ElementsAre(absl::Seconds(2)));
  EXPECT_THAT(metrics.first_tokens, ::testing::ElementsAre(::testing::Gt(absl::Seconds(2))));
  EXPECT_EQ(metrics.next_tokens.size(), 3 + 2);
}

}  // namespace
}  // namespace tessera::testing
