// What every call goes through, whatever carries it: admission, cancellation and counting.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "server/metrics/metrics.h"
#include "server/registry/registry.h"

namespace tessera {

// Lets calls in between loading and draining, and knows how many are inside. Thread-safe.
class Gate {
 public:
  // Queues bound the number of requests; this bounds their memory.
  static constexpr size_t kMaxHeldBytes = size_t{1} << 30;

  // `registry` must outlive the calls.
  void Open(const Registry& registry);
  // Refuses new calls, and waits for the others to leave. Returns how many have not.
  int CloseAndWait(absl::Duration timeout);

  // UNAVAILABLE unless the gate is open.
  absl::StatusOr<const Registry*> registry() const;
  absl::StatusOr<const Registry*> Enter(size_t request_bytes);
  void Leave(size_t request_bytes);

 private:
  absl::StatusOr<const Registry*> OpenRegistry() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  const Registry* registry_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  int calls_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t held_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

struct CallInfo {
  std::string_view model;    // As the request names it.
  std::optional<Task> task;  // Nothing for Tokenize.
  size_t request_bytes = 0;
  absl::Duration timeout = absl::InfiniteDuration();
  absl::Status refusal;  // An error if the request is already known to be bad.
};

// One call, from its arrival until its reply has gone.
class Call {
 public:
  using Work = absl::AnyInvocable<void(const ServedModel&, const std::shared_ptr<Job>&)>;
  using Fail = absl::AnyInvocable<void(absl::Status)>;

  // `info.model` must live until Start has queued the call.
  Call(Gate& gate, Metrics& metrics, CallInfo info)
      : gate_(gate), metrics_(metrics), info_(std::move(info)) {}
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Chooses the model and queues the call. Exactly one of the two runs: `work` on a worker, or
  // `fail`, possibly before Start returns.
  void Start(Work work, Fail fail);
  // For when the client has gone. Call after Start, from any thread.
  void Cancel();
  // Counts the call, and returns the status that its client should get. Call once.
  absl::Status Conclude(const absl::Status& status, const Usage& usage = {});

  // Valid once `work` runs.
  const LoadedModel& model() const { return *model_; }

 private:
  absl::Status Admit();

  Gate& gate_;
  Metrics& metrics_;
  const CallInfo info_;
  const absl::Time arrival_ = SteadyNow();
  bool entered_ = false;
  const LoadedModel* model_ = nullptr;
  std::shared_ptr<ScheduledJob> job_;
};

}  // namespace tessera
