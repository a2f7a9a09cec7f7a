#pragma once

#include <thread>
#include <unordered_set>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace tessera {

// A thread that starts the writes of streams, so that a device's thread never makes a system call
// for a client, and that ends the streams which nobody reads. Thread-safe.
class StreamPump {
 public:
  class Stream {
   public:
    virtual ~Stream() = default;
    virtual void Flush() = 0;
    // Cancels the stream if it has been waiting for its reader since before `time`. Must not call
    // the pump.
    virtual void CancelIfStalledSince(absl::Time time) = 0;
  };

  explicit StreamPump(absl::Duration stall_timeout);
  ~StreamPump();
  StreamPump(const StreamPump&) = delete;
  StreamPump& operator=(const StreamPump&) = delete;

  void Add(Stream& stream);
  void Remove(Stream& stream);
  // Calls stream.Flush() soon. The stream must live until then.
  void Wake(Stream& stream);

 private:
  void Run();

  const absl::Duration stall_timeout_;
  absl::Mutex mutex_;
  std::vector<Stream*> woken_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_streams_ ABSL_GUARDED_BY(mutex_) = false;  // Without any, the thread never wakes.
  // Apart from `mutex_`, which a device's thread takes.
  absl::Mutex streams_mutex_;
  std::unordered_set<Stream*> streams_ ABSL_GUARDED_BY(streams_mutex_);
  std::thread thread_;
};

}  // namespace tessera
