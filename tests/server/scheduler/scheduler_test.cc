// Admission, cancellation, fairness, faults and threads.
#include <algorithm>
#include <atomic>
#include <map>
#include <thread>

#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/notification.h"
#include "tests/server/scheduler/rig.h"
#include "tests/support/graphs/random_graphs.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;
using enum absl::StatusCode;

class SchedulerTest : public ::testing::Test {
 protected:
  std::vector<std::vector<int32_t>> Texts(int count, int tokens) {
    std::vector<std::vector<int32_t>> texts(count);
    for (std::vector<int32_t>& text : texts) text = RandomTokens(engine_, tokens);
    return texts;
  }
  static DecodeRequest Writing(int new_tokens) {
    return {.prompt = {1, 2}, .options = {.max_new_tokens = new_tokens}};
  }
  HostTensor Unscheduled(const std::vector<int32_t>& text) const {
    return models_.classifier->Run(std::vector<Tensors>{{HostTensor::OfInts(text)}}).value()[0][0];
  }

  Models models_;
  FakeDevice& device_ = models_.device;
  std::mt19937 engine_{9};
};

TEST_F(SchedulerTest, CallsShareABatchAndABadItemFailsOnlyItsOwn) {
  Rig rig(models_);
  const std::vector<std::vector<int32_t>> texts = {{1, 2, 3}, {4}, {5, 6}};
  const ForwardOutcome pair = rig.Classify({texts[0], texts[1]});
  const ForwardOutcome bad = rig.Classify({{1}, {kVocabulary}});
  const ForwardOutcome single = rig.Classify({texts[2]});
  const ForwardOutcome none = rig.Classify({});
  EXPECT_EQ(rig.classifier.metrics.waiting, 4);

  rig.RunUntilIdle();

  EXPECT_THAT(rig.classifier.metrics.batches, ElementsAre(Pair(3, 6)));
  EXPECT_THAT(bad->result.value(), FailsWith(kInvalidArgument, "item 1: index 50"));
  EXPECT_TRUE(HasSameBits(pair->result.value().value()[0][0], Unscheduled(texts[0])));
  EXPECT_TRUE(HasSameBits(pair->result.value().value()[1][0], Unscheduled(texts[1])));
  EXPECT_TRUE(HasSameBits(single->result.value().value()[0][0], Unscheduled(texts[2])));
  EXPECT_TRUE(none->result.value().value().empty());
  EXPECT_EQ(rig.classifier.metrics.waiting + rig.classifier.metrics.running, 0);
}

TEST_F(SchedulerTest, AFullQueueRefusesItsOwnModelOnlyAndRecovers) {
  Rig rig(models_, {}, /*max_queue=*/2);
  const ForwardOutcome first = rig.Classify({{1}});
  {
    ASSERT_OK_AND_ASSIGN(const auto never_started, rig.scheduler.Admit(*rig.classifier.queue));
    EXPECT_THAT(rig.scheduler.Admit(*rig.classifier.queue),
                FailsWith(kResourceExhausted, "classifier is full: 2 requests are waiting"));
    EXPECT_OK(rig.scheduler.Admit(*rig.writer.queue));
  }
  EXPECT_OK(rig.scheduler.Admit(*rig.classifier.queue));
}

TEST_F(SchedulerTest, CancelledCallsNeverStartAndTheNextDoesNotWaitForThem) {
  Rig rig(models_, Plain({.max_batch_items = 1}));
  const DecodeOutcome occupant = rig.Decode({Writing(10)});
  std::vector<DecodeOutcome> queued;
  for (int i = 0; i < 20; ++i) {
    if (i == 10) rig.scheduler.Poll();  // Half are prepared, and half are not.
    queued.push_back(rig.Decode({Writing(10)}));
  }
  EXPECT_EQ(rig.writer.metrics.waiting, 20);
  EXPECT_EQ(rig.writer.metrics.running, 1);

  for (const DecodeOutcome& outcome : queued) outcome->job->Cancel();
  const DecodeOutcome next = rig.Decode({Writing(1)});
  rig.scheduler.Poll();
  rig.scheduler.Poll();

  for (const DecodeOutcome& outcome : queued) {
    EXPECT_THAT(outcome->result.value(), FailsWith(kCancelled, ""));
  }
  EXPECT_EQ(rig.writer.metrics.waiting, 1);
  rig.RunUntilIdle();
  EXPECT_OK(next->result.value());
  EXPECT_EQ(rig.writer.metrics.batches.size(), 10 + 1);
}

TEST_F(SchedulerTest, DeadlinesAreCheckedBeforePreparationAndWithinARun) {
  Rig rig(models_);
  absl::Status seen;
  ASSERT_OK_AND_ASSIGN(const auto job, rig.scheduler.Admit(*rig.writer.queue, absl::Seconds(1)));
  job->Start([&](absl::Status status) { seen = std::move(status); });
  device_.now += absl::Seconds(1);
  rig.RunUntilIdle();
  EXPECT_THAT(seen, FailsWith(kDeadlineExceeded, "deadline"));

  device_.time_per_row = absl::Seconds(1);
  const absl::Time start = device_.now;
  const ForwardOutcome slow = rig.Classify({{1}}, absl::Seconds(1.5));
  rig.RunUntilIdle();
  EXPECT_THAT(slow->result.value(), FailsWith(kDeadlineExceeded, "deadline"));
  EXPECT_EQ(device_.now - start, absl::Seconds(2));
}

TEST_F(SchedulerTest, AThousandItemsDoNotBlockALaterSmallRequest) {
  Rig rig(models_, {.max_batch_items = 8});
  const ForwardOutcome large = rig.Classify(Texts(1000, 2));
  const DecodeOutcome many = rig.Decode(std::vector(1000, Writing(2)));
  for (int turn = 0; turn < 4; ++turn) rig.scheduler.Poll();

  const ForwardOutcome small = rig.Classify(Texts(1, 2));
  const DecodeOutcome one = rig.Decode({Writing(2)});
  while (!small->result || !one->result) rig.scheduler.Poll();

  EXPECT_LT(rig.classifier.metrics.batches.size(), 20);
  EXPECT_LT(rig.writer.metrics.batches.size(), 20);
  rig.RunUntilIdle();
  EXPECT_EQ(large->result.value().value().size(), 1000);
  EXPECT_EQ(many->result.value().value().size(), 1000);
}

TEST_F(SchedulerTest, AStreamKeepsHalfItsPaceBesideAnotherModelsLongRuns) {
  const auto time_to_write = [&](bool disturbed) {
    Rig rig(models_, {.max_batch_items = 1, .time_slice = absl::Microseconds(100)});
    // Having run for long before earns the other model no debt, and idling earns no credit.
    const ForwardOutcome other = rig.Classify(Texts(disturbed ? 100 : 2, 100));
    for (int turn = 0; turn < 50; ++turn) rig.scheduler.Poll();
    const absl::Time start = device_.now;
    const DecodeOutcome stream = rig.Decode({Writing(200)});
    while (!stream->result) rig.scheduler.Poll();
    EXPECT_NE(other->result.has_value(), disturbed);
    // One of the other model's runs takes more than 7 ms, and one of its nodes 1 ms.
    EXPECT_LT(std::ranges::max(rig.writer.metrics.next_tokens), absl::Milliseconds(3));
    return device_.now - start;
  };
  EXPECT_NEAR(absl::FDivDuration(time_to_write(true), time_to_write(false)), 2, 0.1);
}

TEST_F(SchedulerTest, BatchesFollowTheMeasuredSpeed) {
  Rig rig(models_, {.step_time = absl::Milliseconds(10)});
  const auto settled_batch_items = [&] {
    const ForwardOutcome outcome = rig.Classify(Texts(3000, 1));
    rig.RunUntilIdle();
    return rig.classifier.metrics.batches.rbegin()[1].first;
  };
  const absl::Time start = device_.now;
  Unscheduled({1});
  const double fitting = absl::FDivDuration(absl::Milliseconds(10), device_.now - start);
  device_.time_per_row *= 4;
  EXPECT_NEAR(settled_batch_items(), fitting / 4, 1);
  device_.time_per_row /= 4;
  EXPECT_NEAR(settled_batch_items(), fitting, 1);
}

TEST_F(SchedulerTest, ABatchThatDoesNotFitInMemoryIsSplit) {
  Unscheduled(Texts(1, 40)[0]);
  device_.largest_allocation = models_.classifier->arena_bytes();
  Rig rig(models_);
  const ForwardOutcome before = rig.Classify(Texts(5, 20));
  const ForwardOutcome huge = rig.Classify(Texts(1, 300));
  const ForwardOutcome after = rig.Classify(Texts(5, 20));
  rig.RunUntilIdle();
  EXPECT_OK(before->result.value());
  EXPECT_THAT(huge->result.value(), FailsWith(kResourceExhausted, "out of memory"));
  EXPECT_OK(after->result.value());
}

TEST_F(SchedulerTest, IdleMemoryIsGivenBack) {
  Rig rig(models_, Plain());
  const ForwardOutcome classified = rig.Classify({{1}});
  ASSERT_OK_AND_ASSIGN(const Decoded before, rig.DecodeAlone(Writing(20)));
  device_.now += absl::Seconds(9);
  EXPECT_FALSE(rig.scheduler.Poll());
  EXPECT_GT(device_.buffers, 1);
  EXPECT_EQ(device_.discards, 0);

  device_.now += absl::Seconds(1);
  EXPECT_FALSE(rig.scheduler.Poll());
  EXPECT_EQ(device_.buffers, 1);  // The pool's addresses stay reserved.
  EXPECT_EQ(device_.discards, 1);
  EXPECT_EQ(rig.DecodeAlone(Writing(20)).value().tokens, before.tokens);
}

TEST_F(SchedulerTest, PreparationRunsOnlySoFarAheadOfTheDevice) {
  constexpr int kWidth = 1 << 20;
  ASSERT_OK_AND_ASSIGN(const auto runner, Runner::Create(GraphOf(kWidth, Mean), device_, {}));
  const HostTensor forty_megabytes(ElementType::kFloat32, {1, 10}, kWidth);
  std::ranges::fill(forty_megabytes.floats(), 0);
  Rig rig(models_, {.max_batch_items = 1});
  int prepared = 0;
  for (int i = 0; i < 10; ++i) {
    ASSERT_OK_AND_ASSIGN(const auto job, rig.scheduler.Admit(*rig.classifier.queue));
    job->Start([&, job](const absl::Status& status) {
      prepared += status.ok();
      job->Forward(*runner, {{forty_megabytes}}, [](const auto&) {});
    });
  }
  rig.scheduler.Poll();
  EXPECT_EQ(prepared, 4);
  rig.scheduler.Poll();
  EXPECT_EQ(prepared, 5);
}

TEST_F(SchedulerTest, RemovingAModelAndShuttingDownEndEveryRequest) {
  Rig rig(models_);
  const DecodeOutcome running = rig.Decode({Writing(300)});
  const ForwardOutcome other = rig.Classify(Texts(1000, 20));
  rig.scheduler.Poll();
  const DecodeOutcome unprepared = rig.Decode({Writing(300)});

  rig.scheduler.RemoveModel(*rig.writer.queue);
  models_.writer = nullptr;

  EXPECT_THAT(running->result.value(), FailsWith(kUnavailable, "writer was unloaded"));
  EXPECT_THAT(unprepared->result.value(), FailsWith(kUnavailable, "writer was unloaded"));
  EXPECT_FALSE(other->result);
  ASSERT_OK_AND_ASSIGN(const auto unstarted, rig.scheduler.Admit(*rig.classifier.queue));

  rig.scheduler.Shutdown();

  EXPECT_THAT(other->result.value(), FailsWith(kUnavailable, "shutting down"));
  EXPECT_THAT(rig.scheduler.Admit(*rig.classifier.queue), FailsWith(kUnavailable, "shutting down"));
  absl::Status late;
  unstarted->Start([&](absl::Status status) { late = std::move(status); });
  EXPECT_THAT(late, FailsWith(kUnavailable, "shutting down"));
}

// --gtest_random_seed=N runs another one.
TEST_F(SchedulerTest, InARandomSimulationEveryRequestEndsOnceAndNoPageLeaks) {
  engine_.seed(GTEST_FLAG_GET(random_seed));
  std::vector<std::pair<DecodeRequest, std::vector<int32_t>>> known;
  device_.time_per_kernel = absl::Microseconds(20);
  for (Rig rig(models_, Plain()); known.size() < 24;) {
    const DecodeRequest request = RandomRequest(engine_, known.size() % 2 == 1, 32);
    known.emplace_back(request, Bits(rig.DecodeAlone(request).value()));
  }
  const size_t pool_bytes = 16 * models_.writer->page_bytes()[kSelfCache];
  Rig rig(models_,
          {.kv_cache_bytes = pool_bytes,
           .max_batch_items = 12,
           .max_batch_tokens = 20,
           .time_slice = absl::Microseconds(300),
           .idle_time = absl::Milliseconds(1)},
          /*max_queue=*/4);
  std::vector<std::pair<DecodeOutcome, std::vector<size_t>>> decodes;
  std::vector<ForwardOutcome> forwards;
  const auto one_in = [&](unsigned n) { return engine_() % n == 0; };
  for (int turn = 0; turn < 30'000; ++turn) {
    const absl::Duration timeout =
        one_in(4) ? absl::Milliseconds(engine_() % 100) : absl::InfiniteDuration();
    if (one_in(40)) {
      std::vector<size_t> picks = {engine_() % known.size()};
      if (one_in(3)) picks.push_back((picks[0] + 2) % known.size());
      std::vector<DecodeRequest> requests;
      requests.reserve(picks.size());
      for (const size_t pick : picks) requests.push_back(known[pick].first);
      decodes.emplace_back(rig.Decode(requests, timeout), picks);
    }
    if (one_in(100)) forwards.push_back(rig.Classify(Texts(3, 10), timeout));
    if (one_in(200) && decodes.size() >= 4) {
      const DecodeOutcome& recent = decodes.rbegin()[engine_() % 4].first;
      if (recent->job != nullptr) recent->job->Cancel();
    }
    device_.fail_next_download = one_in(500);
    device_.largest_allocation = turn > 1000 && one_in(50) ? 0 : SIZE_MAX;
    if (!rig.scheduler.Poll()) device_.now += absl::Milliseconds(1);
    ASSERT_LE(rig.writer.metrics.kv_usage + rig.translator.metrics.kv_usage, 1 + 1e-9);
  }
  device_.fail_next_download = false;
  device_.largest_allocation = SIZE_MAX;
  rig.RunUntilIdle();

  std::map<absl::StatusCode, int> endings;
  int cached_tokens = 0;
  for (const auto& [outcome, picks] : decodes) {
    ASSERT_TRUE(outcome->result);
    ++endings[outcome->result->status().code()];
    for (size_t i = 0; outcome->result->ok() && i < picks.size(); ++i) {
      ASSERT_EQ(Bits((**outcome->result)[i]), known[picks[i]].second);
      cached_tokens += (**outcome->result)[i].cached_tokens;
    }
  }
  for (const ForwardOutcome& outcome : forwards) ASSERT_TRUE(outcome->result);
  EXPECT_GT(cached_tokens, 0);
  EXPECT_GT(rig.writer.metrics.drafted + rig.translator.metrics.drafted, 0);
  EXPECT_THAT(endings, ElementsAre(Pair(kOk, ::testing::Gt(200)), ::testing::Key(kCancelled),
                                   ::testing::Key(kDeadlineExceeded),
                                   ::testing::Key(kResourceExhausted), ::testing::Key(kDataLoss)));
  for (const Rig::Served* served : {&rig.writer, &rig.translator, &rig.classifier}) {
    EXPECT_EQ(served->metrics.kv_usage, 0);
    EXPECT_EQ(served->metrics.waiting, 0);
    EXPECT_EQ(served->metrics.running, 0);
  }
  EXPECT_OK(rig.DecodeAlone(
      {.prompt = RandomTokens(engine_, 16 * kPageTokens), .options = {.max_new_tokens = 1}}));
}

TEST_F(SchedulerTest, WithThreadsAFinishingCallbackDoesNotWaitForBusyWorkers) {
  absl::Notification release;
  absl::Notification finished;
  absl::BlockingCounter workers_stuck(2);
  Scheduler scheduler(device_);
  ModelQueue& queue = scheduler.AddModel({});
  ASSERT_OK_AND_ASSIGN(const auto job, scheduler.Admit(queue));
  for (int i = 0; i < 10; ++i) {
    scheduler.Admit(queue).value()->Start([&, i](const absl::Status&) {
      if (i < 2) workers_stuck.DecrementCount();
      release.WaitForNotification();
    });
  }
  workers_stuck.Wait();

  // A callback may call its job again.
  job->Decode(*models_.writer, {Writing(2)}, [&](const auto& first) {
    EXPECT_OK(first);
    job->Decode(*models_.writer, {Writing(2)}, [&](const auto& second) {
      EXPECT_OK(second);
      finished.Notify();
    });
  });
  finished.WaitForNotification();
  release.Notify();
  scheduler.Shutdown();
}

TEST_F(SchedulerTest, WithThreadsEveryCallEndsOnceAmidDeadlinesCancellationsAndShutdown) {
  constexpr int kCalls = 5000;
  constexpr int kInFlight = 16;
  const std::vector<int32_t> expected = Rig(models_).DecodeAlone(Writing(4)).value().tokens;
  std::vector<std::atomic<int>> endings(kCalls);
  std::vector<std::shared_ptr<ScheduledJob>> jobs;  // They outlive the scheduler.
  {
    Scheduler scheduler(device_);
    ModelQueue& queue = scheduler.AddModel({});
    std::thread::id device_thread;
    scheduler.RunOnDevice([&] { device_thread = std::this_thread::get_id(); });
    EXPECT_NE(device_thread, std::this_thread::get_id());
    for (int i = 0; i < kCalls; ++i) {
      if (i >= kInFlight) endings[i - kInFlight].wait(0);
      const bool disturbed = i % 4 != 0 || i >= kCalls - kInFlight;
      const absl::Duration timeout =
          i % 2 == 1 ? absl::Microseconds(engine_() % 2000) : absl::InfiniteDuration();
      ScheduledJob* job = jobs.emplace_back(scheduler.Admit(queue, timeout).value()).get();
      const auto done = [&, i, disturbed](const absl::StatusOr<std::vector<Decoded>>& result) {
        EXPECT_TRUE(result.ok() ? (*result)[0].tokens == expected : disturbed) << result.status();
        ++endings[i];
        endings[i].notify_one();
      };
      job->Start([this, job, done](const absl::Status& status) {
        status.ok() ? job->Decode(*models_.writer, {Writing(4)}, done) : done(status);
      });
      if (i % 4 == 3) jobs[i - 1]->Cancel();
    }
  }
  for (const std::shared_ptr<ScheduledJob>& job : jobs) job->Cancel();
  EXPECT_EQ(std::ranges::count_if(endings, [](const auto& count) { return count == 1; }), kCalls);
}

}  // namespace
}  // namespace tessera::testing
