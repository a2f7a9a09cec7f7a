#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace tessera {

// Calls `produce` for each index below `count`, on up to `concurrency` threads, and hands the
// results to `consume` in order, on the calling thread. A bounded number of results wait.
template <typename Result>
void RunInOrder(size_t count, int concurrency, absl::FunctionRef<Result(size_t)> produce,
                absl::FunctionRef<void(size_t, Result)> consume) {
  const size_t threads = std::min<size_t>(count, concurrency);
  absl::Mutex mutex;  // Guards the next three.
  std::vector<std::optional<Result>> window(8 * threads);
  size_t started = 0;
  size_t consumed = 0;

  const auto work = [&] {
    const auto has_room = [&] { return started == count || started < consumed + window.size(); };
    const absl::MutexLock lock(&mutex);
    while (true) {
      mutex.Await(absl::Condition(&has_room));
      if (started == count) return;
      const size_t index = started++;
      mutex.Unlock();
      Result result = produce(index);
      mutex.Lock();
      window[index % window.size()] = std::move(result);
    }
  };
  std::vector<std::jthread> workers;
  workers.reserve(threads);
  while (workers.size() < threads) workers.emplace_back(work);

  for (size_t index = 0; index < count; ++index) {
    std::optional<Result>& slot = window[index % window.size()];
    const auto is_filled = [&] { return slot.has_value(); };
    mutex.LockWhen(absl::Condition(&is_filled));
    Result result = *std::move(slot);
    slot.reset();
    ++consumed;
    mutex.Unlock();
    consume(index, std::move(result));
  }
}

}  // namespace tessera
