// Admission, the life of each request, and the workers' to-do list. Knows nothing of devices.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <list>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "engine/base/status.h"
#include "server/scheduler/options.h"

namespace tessera {

class Request;
class RequestTable;
using RequestList = std::list<std::shared_ptr<Request>>;

// Guarded by the table's lock, but for `options`.
struct ModelQueue {
  QueueOptions options;
  bool closed = false;
  RequestList requests;    // All that are admitted and have not ended.
  RequestList unprepared;  // Those whose task waits for a worker.
  int running = 0;
  int calls = 0;  // On the device, or waiting for it.
  size_t call_bytes = 0;
};

class Request {
 public:
  Request(RequestTable& table, ModelQueue& queue, absl::Time now, absl::Duration timeout);

  // Why no more work should be done for it, or OK. Thread-safe, and takes no lock.
  absl::Status StopReason(absl::Time now) const;

  // For the device's thread, while a call is open.
  void NoteDeviceWork();
  void NoteToken(absl::Time now);

 private:
  friend class RequestTable;

  RequestTable& table_;
  const absl::Time admitted_;
  const absl::Time deadline_;
  std::atomic<bool> stopped_ = false;
  absl::Status stop_reason_;  // Written once, before `stopped_`.

  // Guarded by the table's lock. Only the device's thread writes the last two.
  ModelQueue* queue_;  // Null once the request has ended.
  RequestList::iterator in_requests_;
  RequestList::iterator in_unprepared_;
  absl::AnyInvocable<void(absl::Status)> preparation_;
  int open_ = 0;  // Tasks and calls whose callback has yet to return.
  bool running_ = false;
  bool has_token_ = false;
};

// Thread-safe. No callback runs, or is destroyed, with the lock held.
class RequestTable {
 public:
  explicit RequestTable(const SchedulerOptions& options) : options_(options) {}

  ModelQueue& AddQueue(QueueOptions options);
  // These three take one queue, or null for all. Close stops its requests and admits no more.
  void Close(ModelQueue* queue, const absl::Status& reason);
  bool IsEmpty(const ModelQueue* queue);
  void AwaitEmpty(const ModelQueue* queue);
  void RemoveQueue(const ModelQueue& queue);

  absl::StatusOr<std::shared_ptr<Request>> Admit(ModelQueue& queue, absl::Duration timeout);
  void Prepare(const std::shared_ptr<Request>& request,
               absl::AnyInvocable<void(absl::Status)> task);
  void Stop(Request& request, const absl::Status& reason);
  // Ends the request if nothing of it is under way.
  void Abandon(Request& request);

  // A call holds `bytes` of input until it is finished. Fails if the request has ended.
  absl::StatusOr<const QueueOptions*> OpenCall(Request& request, size_t bytes);
  void FinishCall(std::shared_ptr<Request> request, size_t bytes,
                  absl::AnyInvocable<void()> callback);

  // Runs one task, a finishing one first. Returns false if there is none, or with `wait`, once
  // DismissWorkers has been called.
  bool RunTask(bool wait);
  void DismissWorkers();

 private:
  friend class Request;

  struct Task {
    std::shared_ptr<Request> request;
    absl::AnyInvocable<void()> run;
  };

  // These need the lock.
  bool IsEmptyLocked(const ModelQueue* queue) const;
  void StopLocked(Request& request, const absl::Status& reason);
  bool IsFull(const ModelQueue& queue) const;
  std::list<ModelQueue>::iterator NextToPrepare();
  Task TakePreparation(Request& request) const;
  static void EndIfClosed(Request& request);

  const SchedulerOptions& options_;
  absl::Mutex mutex_;
  std::list<ModelQueue> queues_ ABSL_GUARDED_BY(mutex_);  // The longest unserved first.
  std::deque<Task> finishing_ ABSL_GUARDED_BY(mutex_);
  int preparing_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool dismissed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tessera
