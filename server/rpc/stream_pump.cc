#include "server/rpc/stream_pump.h"

#include "server/scheduler/options.h"

namespace tessera {
namespace {

constexpr absl::Duration kCheckInterval = absl::Seconds(1);

}  // namespace

StreamPump::StreamPump(absl::Duration stall_timeout)
    : stall_timeout_(stall_timeout), thread_([this] { Run(); }) {}

StreamPump::~StreamPump() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }
  thread_.join();
}

void StreamPump::Add(Stream& stream) {
  const absl::MutexLock lock(&streams_mutex_);
  streams_.insert(&stream);
  const absl::MutexLock waking(&mutex_);
  has_streams_ = true;
}

void StreamPump::Remove(Stream& stream) {
  const absl::MutexLock lock(&streams_mutex_);
  streams_.erase(&stream);
  const absl::MutexLock waking(&mutex_);
  has_streams_ = !streams_.empty();
}

void StreamPump::Wake(Stream& stream) {
  const absl::MutexLock lock(&mutex_);
  woken_.push_back(&stream);
}

void StreamPump::Run() {
  const auto has_work = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !woken_.empty();
  };
  const auto is_needed = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return has_streams_ || has_work();
  };
  std::vector<Stream*> woken;
  absl::Time next_check = SteadyNow() + kCheckInterval;
  while (true) {
    {
      const absl::MutexLock lock(&mutex_);
      mutex_.Await(absl::Condition(&is_needed));
      mutex_.AwaitWithTimeout(absl::Condition(&has_work), next_check - SteadyNow());
      if (stopping_) return;
      woken.swap(woken_);
    }
    for (Stream* stream : woken) stream->Flush();
    woken.clear();

    const absl::Time now = SteadyNow();
    if (now < next_check) continue;
    next_check = now + kCheckInterval;
    const absl::MutexLock lock(&streams_mutex_);
    for (Stream* stream : streams_) stream->CancelIfStalledSince(now - stall_timeout_);
  }
}

}  // namespace tessera
