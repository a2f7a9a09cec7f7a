#include "server/scheduler/forward_lane.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <utility>

namespace tessera {

ForwardLane::ForwardLane(Runner& runner, const SchedulerOptions& options, ModelObserver& observer)
    : backend_(runner.backend()),
      options_(options),
      observer_(observer),
      pace_(options.step_time),
      batches_(backend_.appetite().runs) {
  for (Batch& batch : batches_) batch.runner = runner.Twin();
}

bool ForwardLane::Sweep(absl::Time now) {
  queue_.Sweep(now);
  const auto has_ended = [](const Member& member) { return member.call->ended(); };
  std::erase_if(set_aside_, has_ended);
  for (Batch& batch : batches_) {
    if (std::ranges::all_of(batch.members, has_ended)) batch.members.clear();
  }
  return queue_.has_calls();
}

std::vector<ForwardLane::Member> ForwardLane::TakeMembers() {
  std::vector<Member> members = std::exchange(set_aside_, {});
  if (!members.empty()) return members;
  const size_t most_bytes = backend_.appetite().value_bytes;
  double cost = 0;
  size_t bytes = 0;
  while (queue_.next() != nullptr && std::ssize(members) < options_.max_batch_items) {
    cost += queue_.next()->item().cost;
    bytes += queue_.next()->item().value_bytes;
    if (!members.empty() && (cost > pace_.step_cost() || bytes > most_bytes)) break;
    members.push_back(queue_.Take());
  }
  return members;
}

absl::Status ForwardLane::TryToStart(Batch& batch) {
  const std::vector<Member>& members = batch.members;
  std::vector<std::vector<InputRows>> inputs(members.size());
  std::vector<BatchItem> items(members.size());
  int64_t rows = 0;
  for (size_t i = 0; i < members.size(); ++i) {
    inputs[i] = AsInputRows(members[i].item().inputs);
    items[i].inputs = inputs[i];
    if (!inputs[i].empty()) rows += inputs[i][0].extent.rows();
  }
  TESSERA_RETURN_IF_ERROR(batch.runner->Start(items));
  for (const Member& member : members) {
    member.call->request().NoteDeviceWork();
    member.item().inputs.clear();
  }
  observer_.OnBatch(std::ssize(members), static_cast<int>(rows));
  return absl::OkStatus();
}

void ForwardLane::Start(Batch& batch) {
  std::vector<Member>& members = batch.members = TakeMembers();
  batch.device_time = absl::ZeroDuration();
  // A batch that cannot start, such as for want of memory, is halved until one item is to blame.
  for (absl::Status status; !members.empty() && !(status = TryToStart(batch)).ok();) {
    if (members.size() == 1) {
      std::exchange(members, {})[0].Fail(status);
      return;
    }
    const auto half = members.begin() + std::ssize(members) / 2;
    set_aside_.insert(set_aside_.begin(), half, members.end());
    members.erase(half, members.end());
  }
}

void ForwardLane::Finish(Batch& batch) {
  // On a GPU, this is where the host waits for the run.
  const absl::Time start = options_.clock();
  absl::StatusOr<std::vector<Tensors>> outputs = batch.runner->TakeOutputs();
  double cost = 0;
  for (size_t i = 0; i < batch.members.size(); ++i) {
    const Member& member = batch.members[i];
    cost += member.item().cost;
    if (outputs.ok()) {
      member.call->Finish(member.index, std::move((*outputs)[i]));
    } else {
      member.call->Fail(outputs.status());
    }
  }
  pace_.Record(cost, batch.device_time + (options_.clock() - start));
  batch.members.clear();
}

bool ForwardLane::Work(absl::Time until) {
  const absl::Time start = options_.clock();
  std::vector<Batch*> running;
  for (Batch& batch : batches_) {
    if (batch.members.empty()) Start(batch);
    if (!batch.members.empty()) running.push_back(&batch);
  }
  // All pause when one completes, so that its answers leave and its place is filled.
  std::atomic<bool> any_complete = false;
  backend_.ParallelFor(static_cast<int>(running.size()), [&](int index) {
    Batch& batch = *running[index];
    batch.complete =
        batch.runner->Resume([&] { return any_complete || options_.clock() >= until; });
    if (batch.complete) any_complete = true;
  });
  const absl::Duration elapsed = options_.clock() - start;
  for (Batch* batch : running) {
    batch->device_time += elapsed / std::ssize(running);
    if (batch->complete) Finish(*batch);
  }
  return true;
}

void ForwardLane::Trim() {
  for (Batch& batch : batches_) batch.runner->Trim();
}

}  // namespace tessera
