// Shares one device between the requests of several models.
//
//   TESSERA_ASSIGN_OR_RETURN(auto job, scheduler.Admit(queue, timeout));
//   job->Start([=](absl::Status status) {
//     if (!status.ok()) return done(status);
//     model.Classify(request, job, done);
//   });
#pragma once

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "engine/runtime/job.h"
#include "server/scheduler/options.h"

namespace tessera {

class Backend;
// One model's requests. Owned by the scheduler.
struct ModelQueue;

// An admitted request. It ends, and gives up its place, when Start's task and every callback that
// follows from it have returned, or when it is cancelled or destroyed before it is started. A
// callback passed to it after that gets an error at once, on the calling thread. Thread-safe.
class ScheduledJob : public Job {
 public:
  // Runs `task` exactly once, on a worker. Its argument is an error if the request was cancelled or
  // expired first, or the scheduler shut down: the task should then only report that. Call once.
  virtual void Start(absl::AnyInvocable<void(absl::Status)> task) = 0;
  // Drops the work that is left, whose callbacks get `reason`. Returns at once, and runs no
  // callback itself. Harmless at any time, also from a callback or after the scheduler is gone.
  virtual void Cancel(absl::Status reason) = 0;
  void Cancel() { Cancel(absl::CancelledError("the request was cancelled")); }
};

// One thread drives the device, and a few workers prepare and finish requests. Thread-safe, but the
// calls that block must not be made from a job's callback.
class Scheduler {
 public:
  // The back end must outlive the scheduler, and others may use it only through RunOnDevice.
  explicit Scheduler(Backend& backend, SchedulerOptions options = {});
  ~Scheduler();  // Shuts down.
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // The runners and decoders that the queue's jobs use belong to that queue alone, and must live
  // until RemoveModel or Shutdown returns.
  ModelQueue& AddModel(QueueOptions options);
  // Ends the model's requests with UNAVAILABLE, waits for their callbacks, and frees the queue.
  void RemoveModel(ModelQueue& queue);

  // RESOURCE_EXHAUSTED if the queue is full, and UNAVAILABLE after Shutdown. The job's callbacks
  // get DEADLINE_EXCEEDED once `timeout` has passed.
  absl::StatusOr<std::shared_ptr<ScheduledJob>> Admit(
      ModelQueue& queue, absl::Duration timeout = absl::InfiniteDuration());

  // Runs `function` on the device's thread between two time slices, and waits for it. This is how
  // models are loaded. After Shutdown, it runs on the calling thread.
  void RunOnDevice(absl::FunctionRef<void()> function);
  // Reserves the KV pool now instead of at its first use, and returns its size.
  absl::StatusOr<size_t> ReserveKvCache();

  // Ends every request with UNAVAILABLE, waits for the callbacks and stops the threads.
  void Shutdown();

  // Without threads: runs the callbacks that are ready, then one time slice of the device. Returns
  // whether there was anything to do.
  bool Poll();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tessera
