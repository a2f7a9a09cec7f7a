#include "server/scheduler/request_table.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tessera {
namespace {

// A decoded image is many times the size of its file, so preparation runs only this far ahead of
// the device. A few calls are always let through, or one huge call would hold up all the others.
constexpr size_t kBacklogBytes = size_t{128} << 20;
constexpr int kBacklogCalls = 4;

int Waiting(const ModelQueue& queue) { return std::ssize(queue.requests) - queue.running; }

void Report(const ModelQueue& queue) {
  queue.options.observer->OnRequests(Waiting(queue), queue.running);
}

absl::Status WhyEnded(const Request& request, absl::Time now) {
  absl::Status reason = request.StopReason(now);
  reason.Update(absl::FailedPreconditionError("the request has already ended"));
  return reason;
}

}  // namespace

Request::Request(RequestTable& table, ModelQueue& queue, absl::Time now, absl::Duration timeout)
    : table_(table), admitted_(now), deadline_(now + timeout), queue_(&queue) {}

absl::Status Request::StopReason(absl::Time now) const {
  if (stopped_.load(std::memory_order_acquire)) return stop_reason_;
  if (now >= deadline_) return absl::DeadlineExceededError("the request's deadline has passed");
  return absl::OkStatus();
}

void Request::NoteDeviceWork() {
  if (running_) return;
  const absl::MutexLock lock(&table_.mutex_);
  running_ = true;
  ++queue_->running;
  queue_->options.observer->OnQueueDuration(table_.options_.clock() - admitted_);
  Report(*queue_);
}

void Request::NoteToken(absl::Time now) {
  if (!std::exchange(has_token_, true)) queue_->options.observer->OnFirstToken(now - admitted_);
}

ModelQueue& RequestTable::AddQueue(QueueOptions options) {
  static ModelObserver nobody;
  if (options.observer == nullptr) options.observer = &nobody;
  const absl::MutexLock lock(&mutex_);
  queues_.push_back({.options = std::move(options), .closed = closed_});
  return queues_.back();
}

void RequestTable::Close(ModelQueue* queue, const absl::Status& reason) {
  const absl::MutexLock lock(&mutex_);
  closed_ |= queue == nullptr;
  for (ModelQueue& each : queues_) {
    if (queue != nullptr && queue != &each) continue;
    each.closed = true;
    for (const std::shared_ptr<Request>& request : RequestList(each.requests)) {
      StopLocked(*request, reason);
    }
  }
}

bool RequestTable::IsEmptyLocked(const ModelQueue* queue) const {
  if (queue != nullptr) return queue->requests.empty();
  return std::ranges::all_of(queues_, [](const ModelQueue& each) { return each.requests.empty(); });
}

bool RequestTable::IsEmpty(const ModelQueue* queue) {
  const absl::MutexLock lock(&mutex_);
  return IsEmptyLocked(queue);
}

void RequestTable::AwaitEmpty(const ModelQueue* queue) {
  const auto is_empty = [&] { return IsEmptyLocked(queue); };
  const absl::MutexLock lock(&mutex_, absl::Condition(&is_empty));
}

void RequestTable::RemoveQueue(const ModelQueue& queue) {
  const absl::MutexLock lock(&mutex_);
  queues_.remove_if([&](const ModelQueue& each) { return &each == &queue; });
}

bool RequestTable::IsFull(const ModelQueue& queue) const {
  const int64_t most_waiting = queue.options.max_queue;
  return Waiting(queue) >= most_waiting ||
         std::ssize(queue.requests) >= most_waiting + options_.max_batch_items;
}

absl::StatusOr<std::shared_ptr<Request>> RequestTable::Admit(ModelQueue& queue,
                                                             absl::Duration timeout) {
  auto request = std::make_shared<Request>(*this, queue, options_.clock(), timeout);
  const absl::MutexLock lock(&mutex_);
  if (queue.closed) {
    return absl::UnavailableError(Cat("model ", queue.options.name, " is shutting down"));
  }
  if (IsFull(queue)) {
    return absl::ResourceExhaustedError(
        Cat("the queue of model ", queue.options.name, " is full: ", Waiting(queue),
            " requests are waiting and ", queue.running, " running, and max_queue is ",
            queue.options.max_queue));
  }
  request->in_requests_ = queue.requests.insert(queue.requests.end(), request);
  Report(queue);
  return request;
}

void RequestTable::Prepare(const std::shared_ptr<Request>& request,
                           absl::AnyInvocable<void(absl::Status)> task) {
  absl::ReleasableMutexLock lock(&mutex_);
  if (request->queue_ == nullptr) {
    lock.Release();
    task(WhyEnded(*request, options_.clock()));
    return;
  }
  TESSERA_CHECK(request->preparation_ == nullptr);
  ++request->open_;
  request->preparation_ = std::move(task);
  RequestList& unprepared = request->queue_->unprepared;
  request->in_unprepared_ = unprepared.insert(unprepared.end(), request);
}

RequestTable::Task RequestTable::TakePreparation(Request& request) const {
  Task task{.request = std::move(*request.in_unprepared_)};
  request.queue_->unprepared.erase(request.in_unprepared_);
  task.run = [this, &request, prepare = std::exchange(request.preparation_, nullptr)]() mutable {
    prepare(request.StopReason(options_.clock()));
  };
  return task;
}

void RequestTable::Stop(Request& request, const absl::Status& reason) {
  TESSERA_CHECK(!reason.ok());
  const absl::MutexLock lock(&mutex_);
  StopLocked(request, reason);
}

void RequestTable::StopLocked(Request& request, const absl::Status& reason) {
  if (request.stopped_.load(std::memory_order_relaxed)) return;
  request.stop_reason_ = reason;
  request.stopped_.store(true, std::memory_order_release);
  if (request.preparation_ != nullptr) finishing_.push_back(TakePreparation(request));
  EndIfClosed(request);
}

void RequestTable::Abandon(Request& request) {
  const absl::MutexLock lock(&mutex_);
  EndIfClosed(request);
}

void RequestTable::EndIfClosed(Request& request) {
  if (request.open_ > 0 || request.queue_ == nullptr) return;
  ModelQueue& queue = *std::exchange(request.queue_, nullptr);
  queue.running -= request.running_;
  queue.requests.erase(request.in_requests_);
  Report(queue);
}

absl::StatusOr<const QueueOptions*> RequestTable::OpenCall(Request& request, size_t bytes) {
  const absl::MutexLock lock(&mutex_);
  if (request.queue_ == nullptr) return WhyEnded(request, options_.clock());
  ++request.open_;
  ++request.queue_->calls;
  request.queue_->call_bytes += bytes;
  return &request.queue_->options;
}

void RequestTable::FinishCall(std::shared_ptr<Request> request, size_t bytes,
                              absl::AnyInvocable<void()> callback) {
  const absl::MutexLock lock(&mutex_);
  --request->queue_->calls;
  request->queue_->call_bytes -= bytes;
  finishing_.push_back({std::move(request), std::move(callback)});
}

std::list<ModelQueue>::iterator RequestTable::NextToPrepare() {
  if (preparing_ >= options_.workers) return queues_.end();
  return std::ranges::find_if(queues_, [](const ModelQueue& queue) {
    return !queue.unprepared.empty() &&
           (queue.calls < kBacklogCalls || queue.call_bytes < kBacklogBytes);
  });
}

bool RequestTable::RunTask(bool wait) {
  Task task;
  bool prepares = false;
  {
    const auto can_go_on = [&] {
      return !wait || dismissed_ || !finishing_.empty() || NextToPrepare() != queues_.end();
    };
    const absl::MutexLock lock(&mutex_, absl::Condition(&can_go_on));
    if (!finishing_.empty()) {
      task = std::move(finishing_.front());
      finishing_.pop_front();
    } else if (const auto queue = NextToPrepare(); queue != queues_.end()) {
      task = TakePreparation(*queue->unprepared.front());
      queues_.splice(queues_.end(), queues_, queue);
      prepares = true;
      ++preparing_;
    } else {
      return false;
    }
  }
  // What the task holds is let go before the request can end.
  std::exchange(task.run, nullptr)();

  const absl::MutexLock lock(&mutex_);
  preparing_ -= prepares;
  --task.request->open_;
  EndIfClosed(*task.request);
  return true;
}

void RequestTable::DismissWorkers() {
  const absl::MutexLock lock(&mutex_);
  dismissed_ = true;
}

}  // namespace tessera
