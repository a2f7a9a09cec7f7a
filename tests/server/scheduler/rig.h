// A scheduler without threads on a device whose time and faults the test controls.
#pragma once

#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "engine/runtime/decoder.h"
#include "server/scheduler/scheduler.h"

namespace tessera::testing {

inline constexpr int kVocabulary = 50;
inline constexpr int kPositions = 320;
inline constexpr int kChannels = 32;
// Its embedding is NaN, and the model never chooses it.
inline constexpr int32_t kPoisonToken = kVocabulary - 1;

// The CPU back end, with a clock that only its kernels move.
class FakeDevice final : public Backend {
 public:
  explicit FakeDevice(int threads);

  std::string description() const override { return "fake"; }
  size_t AvailableBytes() const override { return 32 << 20; }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes) override;
  void Upload(std::byte* to, size_t bytes, absl::FunctionRef<void(std::byte*)> fill) override;
  void Copy(std::byte* to, const std::byte* from, size_t bytes) override;
  absl::StatusOr<const std::byte*> Download(const std::byte* from, size_t bytes) override;
  absl::Status Synchronize() override { return cpu_->Synchronize(); }
  void ParallelFor(int count, absl::FunctionRef<void(int)> task) override;
  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const Graph& graph, const Node& node) override;

  absl::Time now;
  absl::Duration time_per_row = absl::Microseconds(10);  // In each kernel.
  absl::Duration time_per_kernel;
  size_t largest_allocation = SIZE_MAX;
  bool fail_next_download = false;
  int buffers = 0;  // Alive.
  int discards = 0;

 private:
  std::unique_ptr<Backend> cpu_;
};

struct Metrics final : ModelObserver {
  void OnRequests(int now_waiting, int now_running) override {
    waiting = now_waiting;
    running = now_running;
  }
  void OnQueueDuration(absl::Duration waited) override { queue_durations.push_back(waited); }
  void OnKvUsage(double ratio) override { kv_usage = ratio; }
  void OnFirstToken(absl::Duration time) override { first_tokens.push_back(time); }
  void OnNextToken(absl::Duration time) override { next_tokens.push_back(time); }
  void OnBatch(int items, int batch_rows) override {
    batches.emplace_back(items, batch_rows);
    rows += batch_rows;
  }
  void OnDraft(int guesses, int right) override {
    drafted += guesses;
    accepted += right;
  }

  int waiting = 0;
  int running = 0;
  double kv_usage = 0;
  std::vector<absl::Duration> queue_durations;
  std::vector<absl::Duration> first_tokens;
  std::vector<absl::Duration> next_tokens;
  std::vector<std::pair<int, int>> batches;  // Items, rows.
  int rows = 0;
  int drafted = 0;
  int accepted = 0;
};

// Tiny models with random weights. The two decoders have pages of different sizes.
struct Models {
  explicit Models(Precision precision = Precision::kInt8, int threads = 1);

  FakeDevice device;
  std::unique_ptr<Decoder> writer;      // Decoder-only.
  std::unique_ptr<Decoder> translator;  // Encoder-decoder.
  std::unique_ptr<Runner> classifier;   // Takes token ids.
};

// What became of one request. Its callback checks that it runs only once.
template <typename Result>
struct Outcome {
  std::shared_ptr<ScheduledJob> job;
  std::optional<absl::StatusOr<std::vector<Result>>> result;
};
using DecodeOutcome = std::shared_ptr<Outcome<Decoded>>;
using ForwardOutcome = std::shared_ptr<Outcome<Tensors>>;

struct Rig {
  struct Served {
    Metrics metrics;
    ModelQueue* queue = nullptr;
  };

  explicit Rig(Models& given, SchedulerOptions options = {}, int max_queue = 1024);

  // Goes to the translator if the requests have a source.
  DecodeOutcome Decode(std::vector<DecodeRequest> requests,
                       absl::Duration timeout = absl::InfiniteDuration());
  ForwardOutcome Classify(const std::vector<std::vector<int32_t>>& texts,
                          absl::Duration timeout = absl::InfiniteDuration());
  // Fails the test if there is still work after a million turns.
  void RunUntilIdle();
  absl::StatusOr<Decoded> DecodeAlone(const DecodeRequest& request);

  Models& models;
  Served writer;
  Served translator;
  Served classifier;
  Scheduler scheduler;
};

// With no prefix cache and no drafting.
SchedulerOptions Plain(SchedulerOptions options = {});
// The size of a pool that holds this many of the writer's tokens.
size_t BytesOfTokens(const Models& models, int tokens);

std::vector<int32_t> RandomTokens(std::mt19937& engine, int count);
// Greedy, sampled or a beam search, with logprobs.
DecodeRequest RandomRequest(std::mt19937& engine, bool with_source, int longest);
// Every field of the answer, with floats as their bits.
std::vector<int32_t> Bits(const Decoded& decoded);

}  // namespace tessera::testing
