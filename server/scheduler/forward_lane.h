#pragma once

#include <memory>
#include <vector>

#include "engine/runtime/runner.h"
#include "server/scheduler/call.h"
#include "server/scheduler/lane.h"

namespace tessera {

// Packs items that go through a graph once.
class ForwardLane final : public Lane {
 public:
  ForwardLane(Runner& runner, const SchedulerOptions& options, ModelObserver& observer);

  void Add(std::shared_ptr<ForwardCall> call) { queue_.Add(std::move(call)); }

  bool Sweep(absl::Time now) override;
  bool Work(absl::Time until) override;
  void Trim() override { runner_.Trim(); }

 private:
  using Member = ItemOf<ForwardCall>;

  void FillBatch();
  absl::Status StartBatch();
  void FinishBatch();

  Runner& runner_;
  const SchedulerOptions& options_;
  ModelObserver& observer_;
  Pace pace_;
  CallQueue<ForwardCall> queue_;
  std::vector<Member> set_aside_;  // Taken from the queue, but left out of a batch that failed.
  std::vector<Member> batch_;
  absl::Duration batch_time_;
};

}  // namespace tessera
