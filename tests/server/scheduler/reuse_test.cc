// The prefix cache and drafting, through the scheduler.
#include <algorithm>

#include "engine/runtime/prompt_lookup.h"
#include "tests/server/scheduler/rig.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class ReuseTest : public ::testing::Test {
 protected:
  DecodeRequest Prompt(int tokens, int new_tokens = 1) {
    return {.prompt = RandomTokens(engine_, tokens),
            .options = {.max_new_tokens = new_tokens, .logprobs = true}};
  }

  // The model can only write tokens 1 and 2 in turn.
  DecodeRequest Repetitive(int new_tokens) {
    DecodeRequest request = Prompt(5, new_tokens);
    request.prompt.push_back(2);
    request.options.bad_words = {{1, 1}, {2, 2}};
    for (int32_t token = 3; token <= kVocabulary; ++token) {
      request.options.suppress_tokens.push_back(token % kVocabulary);
    }
    return request;
  }

  // Checks the answer against that of a scheduler with neither feature.
  Decoded Answer(Rig& rig, const DecodeRequest& request) {
    Decoded decoded = rig.DecodeAlone(request).value();
    EXPECT_EQ(Bits(decoded), Bits(Rig(models_, Plain()).DecodeAlone(request).value()));
    return decoded;
  }
  int Cached(Rig& rig, const DecodeRequest& request) { return Answer(rig, request).cached_tokens; }

  Models models_;
  std::mt19937 engine_{3};
};

TEST_F(ReuseTest, WholePagesAreReusedUpToTheFirstDifferenceButNeverTheLastToken) {
  Rig rig(models_);
  DecodeRequest request = Prompt(64);
  EXPECT_EQ(Cached(rig, request), 0);
  EXPECT_EQ(rig.writer.metrics.kv_usage, 0);
  EXPECT_EQ(Cached(rig, request), 48);
  EXPECT_EQ(rig.writer.metrics.rows, 64 + 16);

  request.prompt.push_back(1);
  request.options = {.max_new_tokens = 20, .beam_size = 3};
  EXPECT_EQ(Cached(rig, request), 64);
  request.prompt[31] ^= 1;
  EXPECT_EQ(Cached(rig, request), 16);
  // The same tokens in another place have other keys.
  request.prompt.erase(request.prompt.begin(), request.prompt.begin() + 16);
  EXPECT_EQ(Cached(rig, request), 0);
}

TEST_F(ReuseTest, TheNextTurnOfAChatFindsTheReply) {
  models_.device.time_per_kernel = absl::Milliseconds(1);
  Rig rig(models_);
  for (DecodeRequest request : {Prompt(6, 59), Repetitive(59)}) {
    const Decoded reply = Answer(rig, request);
    request.prompt.insert(request.prompt.end(), reply.tokens.begin(), reply.tokens.end());
    EXPECT_EQ(Cached(rig, request), 64);
  }
}

TEST_F(ReuseTest, NothingIsSharedAcrossScopesOrSourcesOrWhenItIsOff) {
  Rig rig(models_);
  DecodeRequest request = Prompt(40);
  for (const int expected : {0, 32}) {
    for (const char* scope : {"", "a", "b"}) {
      request.cache_scope = scope;
      EXPECT_EQ(Cached(rig, request), expected);
    }
  }
  Rig off(models_, {.prefix_cache_bytes = 0});
  EXPECT_EQ(Cached(off, request) + Cached(off, request), 0);
  for (int i = 0; i < 2; ++i) {
    request.source = RandomTokens(engine_, 5);
    EXPECT_EQ(Cached(rig, request), 0);
  }
}

TEST_F(ReuseTest, APromptThatIsScoredIsComputedButStillCached) {
  Rig rig(models_, {.max_batch_tokens = 16});
  DecodeRequest request = Prompt(70);
  request.options.prompt_logprobs = true;
  EXPECT_EQ(Cached(rig, request) + Cached(rig, request), 0);
  request.options.prompt_logprobs = false;
  EXPECT_EQ(Cached(rig, request), 64);
}

TEST_F(ReuseTest, PromptsThatArriveTogetherComputeTheirPrefixOnce) {
  Rig rig(models_, {.max_batch_tokens = 40});
  std::vector<DecodeRequest> requests(8, Prompt(160));
  for (int i = 0; i < 8; ++i) requests[i].prompt.push_back(i);
  const DecodeOutcome outcome = rig.Decode(requests);
  rig.RunUntilIdle();

  EXPECT_EQ(rig.writer.metrics.rows, 160 + 8);
  for (int i = 0; i < 8; ++i) {
    const Decoded& decoded = outcome->result.value().value()[i];
    EXPECT_EQ(decoded.cached_tokens, i == 0 ? 0 : 160);
    EXPECT_EQ(Bits(decoded), Bits(Rig(models_, Plain()).DecodeAlone(requests[i]).value()));
  }
}

TEST_F(ReuseTest, TheEndOfTheLeastRecentlyUsedPromptGoesFirst) {
  // The cache's own bound, and then the pool's: the third prompt needs a fourth page for a while.
  for (const auto& [pool, idle] : {std::pair{1024, 112}, {128, 1024}}) {
    Rig rig(models_, {.kv_cache_bytes = BytesOfTokens(models_, pool),
                      .prefix_cache_bytes = BytesOfTokens(models_, idle)});
    const std::array requests = {Prompt(49), Prompt(49), Prompt(49)};
    for (const int i : {0, 1, 0, 2}) Answer(rig, requests[i]);
    EXPECT_EQ(Cached(rig, requests[0]), 48);
    EXPECT_EQ(Cached(rig, requests[1]), 16);
  }
}

TEST_F(ReuseTest, IdlePagesMakeWayBeforeAnybodyIsPreempted) {
  Rig rig(models_, {.kv_cache_bytes = BytesOfTokens(models_, 160), .max_draft_tokens = 0});
  Answer(rig, Prompt(160));
  const DecodeOutcome outcome = rig.Decode({Prompt(10, 71), Prompt(10, 71)});
  rig.RunUntilIdle();
  EXPECT_OK(outcome->result.value());
  EXPECT_EQ(rig.writer.metrics.batches.size(), 1 + 71);
}

TEST_F(ReuseTest, APromptSurvivesAPauseInWhichThePoolsMemoryGoesBack) {
  Rig rig(models_, {.prefix_cache_bytes = BytesOfTokens(models_, 64)});
  const DecodeRequest kept = Prompt(65, 3);
  rig.Decode({Prompt(300), kept});
  rig.RunUntilIdle();
  models_.device.now += absl::Hours(1);
  rig.scheduler.Poll();
  EXPECT_EQ(models_.device.discards, 1);
  Answer(rig, Prompt(15));  // Must not write over it.
  EXPECT_EQ(Cached(rig, kept), 64);
}

TEST_F(ReuseTest, AStepThatIsCancelledOrFailsLeavesNoPageToFind) {
  for (const bool cancel : {true, false}) {
    Rig rig(models_, {.time_slice = absl::ZeroDuration()});
    const DecodeRequest request = Prompt(40);
    const DecodeOutcome outcome = rig.Decode({request});
    for (int turn = 0; turn < 4; ++turn) rig.scheduler.Poll();
    ASSERT_EQ(rig.writer.metrics.rows, 40);
    if (cancel) outcome->job->Cancel();
    models_.device.fail_next_download = !cancel;
    rig.RunUntilIdle();
    EXPECT_FALSE(outcome->result.value().ok());
    EXPECT_EQ(Cached(rig, request), 0);
  }
}

TEST_F(ReuseTest, WhereRowsAreDearDraftingCostsNextToNothing) {
  const auto time_of = [&](const SchedulerOptions& options, const std::vector<DecodeRequest>& all) {
    const absl::Time start = models_.device.now;
    Rig rig(models_, options);
    rig.Decode(all);
    rig.RunUntilIdle();
    return models_.device.now - start;
  };
  for (const int count : {1, 8}) {
    std::vector<DecodeRequest> requests;
    requests.reserve(count);
    while (std::ssize(requests) < count) requests.push_back(Prompt(10, 300));
    EXPECT_LT(time_of({}, requests), time_of(Plain(), requests) * 1.03) << count;
  }
}

TEST_F(ReuseTest, WhereRowsAreCheapDraftsSaveSteps) {
  DecodeRequest request = Repetitive(300);
  request.options.temperature = 1;
  models_.device.time_per_kernel = absl::Milliseconds(1);
  Rig cheap(models_);
  Answer(cheap, request);
  const Metrics& metrics = cheap.writer.metrics;
  EXPECT_LT(metrics.batches.size(), 45);
  EXPECT_EQ(metrics.batches.size() + metrics.accepted, 300);
  EXPECT_EQ(metrics.next_tokens.size(), 299);
}

TEST_F(ReuseTest, AStopOrALimitMayFallAnywhereInADraft) {
  models_.device.time_per_kernel = absl::Milliseconds(1);
  for (int length = 20; length < 32; ++length) {
    Rig rig(models_, {.kv_cache_bytes = BytesOfTokens(models_, 48)});
    DecodeRequest request = Repetitive(length);
    request.options.forced_eos_tokens = {1};
    EXPECT_EQ(Answer(rig, request).tokens.size(), length);

    int seen = 0;
    request.options.max_new_tokens = 100;
    request.on_token = [&](int32_t, float) { return ++seen % length != 0; };
    EXPECT_EQ(Answer(rig, request).finish_reason, FinishReason::kStop);
    EXPECT_EQ(seen, 2 * length);
    EXPECT_GT(rig.writer.metrics.accepted, length);
    EXPECT_EQ(rig.writer.metrics.kv_usage, 0);
  }
}

std::vector<int32_t> Guesses(const std::vector<int32_t>& source, const std::vector<int32_t>& prompt,
                             const std::vector<int32_t>& output, double price = 0) {
  std::vector<int32_t> draft;
  PromptLookup(source, prompt).Draft(output, {3, price, kVocabulary}, draft);
  return draft;
}

TEST(PromptLookupTest, FollowsTheLongestMatchAndThenTheLatest) {
  EXPECT_THAT(Guesses({}, {1, 2, 3, 4, 5, 6, 9, 3, 7, 1, 2, 3}, {}), ElementsAre(4, 5, 6));
  EXPECT_THAT(Guesses({}, {1, 2, 3, 4, 0, 1, 2, 3, 5, 6, 7, 1, 2, 3}, {}), ElementsAre(5, 6, 7));
  EXPECT_THAT(Guesses({}, {1, 2, 1, 2}, {1}), ElementsAre(2, 1, 2));
  EXPECT_THAT(Guesses({}, {1, 2, 3}, {4}), IsEmpty());
}

TEST(PromptLookupTest, CopiesASourceAsFarAsTheDecoderKnowsItsTokens) {
  EXPECT_THAT(Guesses({1, 2, 3, 4, 5}, {0}, {1, 2, 3}), ElementsAre(4, 5));
  EXPECT_THAT(Guesses({1, 2, 3, 4, kVocabulary}, {0}, {1, 2, 3}), ElementsAre(4));
}

TEST(PromptLookupTest, StopsDraftingInATextWhereItKeepsBeingWrong) {
  std::vector<int32_t> text;
  for (int32_t odd = 10; odd < 40; ++odd) text.insert(text.end(), {1, 2, 3, odd});
  text.insert(text.end(), {1, 2, 3});
  EXPECT_THAT(Guesses({}, text, {}, /*price=*/0.2), ::testing::Contains(39));
  EXPECT_THAT(Guesses({}, {0}, text, /*price=*/0.2), IsEmpty());
}

}  // namespace
}  // namespace tessera::testing
