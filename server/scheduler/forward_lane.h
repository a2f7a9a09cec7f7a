#pragma once

#include <memory>
#include <vector>

#include "engine/runtime/runner.h"
#include "server/scheduler/call.h"
#include "server/scheduler/lane.h"
#include "server/scheduler/options.h"

namespace tessera {

// Packs items that go through a graph once. Several batches run side by side if the device likes
// that, so a small one need not wait for a large one.
class ForwardLane final : public Lane {
 public:
  ForwardLane(Runner& runner, const SchedulerOptions& options, ModelObserver& observer);

  void Add(std::shared_ptr<ForwardCall> call) { queue_.Add(std::move(call)); }
  bool Sweep(absl::Time now) override;
  bool Work(absl::Time until) override;
  void Trim() override;

 private:
  using Member = ItemOf<ForwardCall>;

  struct Batch {
    std::unique_ptr<Runner> runner;
    std::vector<Member> members;  // Empty between runs.
    absl::Duration device_time;
    bool complete = false;
  };

  std::vector<Member> TakeMembers();
  absl::Status TryToStart(Batch& batch);
  void Start(Batch& batch);
  void Finish(Batch& batch);

  Backend& backend_;
  const SchedulerOptions& options_;
  ModelObserver& observer_;
  Pace pace_;
  CallQueue<ForwardCall> queue_;
  std::vector<Member> set_aside_;  // Taken from the queue, but left out of a batch that failed.
  std::vector<Batch> batches_;
};

}  // namespace tessera
