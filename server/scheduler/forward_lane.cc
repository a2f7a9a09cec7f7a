#include "server/scheduler/forward_lane.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tessera {

ForwardLane::ForwardLane(Runner& runner, const SchedulerOptions& options, ModelObserver& observer)
    : runner_(runner), options_(options), observer_(observer), pace_(options.step_time) {}

bool ForwardLane::Sweep(absl::Time now) {
  queue_.Sweep(now);
  const auto has_ended = [](const Member& member) { return member.call->ended(); };
  std::erase_if(set_aside_, has_ended);
  if (std::ranges::all_of(batch_, has_ended)) batch_.clear();
  return queue_.has_calls();
}

void ForwardLane::FillBatch() {
  batch_.swap(set_aside_);
  if (!batch_.empty()) return;
  double cost = 0;
  while (queue_.next() != nullptr && std::ssize(batch_) < options_.max_batch_items) {
    cost += queue_.next()->item().cost;
    if (!batch_.empty() && cost > pace_.step_cost()) break;
    batch_.push_back(queue_.Take());
  }
}

absl::Status ForwardLane::StartBatch() {
  std::vector<std::vector<InputRows>> inputs(batch_.size());
  std::vector<BatchItem> items(batch_.size());
  int64_t rows = 0;
  for (size_t i = 0; i < batch_.size(); ++i) {
    inputs[i] = AsInputRows(batch_[i].item().inputs);
    items[i].inputs = inputs[i];
    if (!inputs[i].empty()) rows += inputs[i][0].extent.rows();
  }
  TESSERA_RETURN_IF_ERROR(runner_.Start(items));
  for (const Member& member : batch_) {
    member.call->request().NoteDeviceWork();
    member.item().inputs.clear();
  }
  observer_.OnBatch(std::ssize(batch_), static_cast<int>(rows));
  return absl::OkStatus();
}

void ForwardLane::FinishBatch() {
  absl::StatusOr<std::vector<Tensors>> outputs = runner_.TakeOutputs();
  for (size_t i = 0; i < batch_.size(); ++i) {
    if (outputs.ok()) {
      batch_[i].call->Finish(batch_[i].index, std::move((*outputs)[i]));
    } else {
      batch_[i].call->Fail(outputs.status());
    }
  }
}

bool ForwardLane::Work(absl::Time until) {
  const absl::Time start = options_.clock();
  if (batch_.empty()) {
    batch_time_ = absl::ZeroDuration();
    FillBatch();
    // A batch that cannot start, such as for want of memory, is halved until one item is to blame.
    for (absl::Status status; !(status = StartBatch()).ok();) {
      if (batch_.size() == 1) {
        std::exchange(batch_, {})[0].Fail(status);
        return true;
      }
      const auto half = batch_.begin() + std::ssize(batch_) / 2;
      set_aside_.insert(set_aside_.begin(), half, batch_.end());
      batch_.erase(half, batch_.end());
    }
  }
  const bool complete = runner_.Resume([&] { return options_.clock() >= until; });
  if (complete) FinishBatch();
  batch_time_ += options_.clock() - start;
  if (complete) {
    double cost = 0;
    for (const Member& member : batch_) cost += member.item().cost;
    pace_.Record(cost, batch_time_);
    batch_.clear();
  }
  return true;
}

}  // namespace tessera
