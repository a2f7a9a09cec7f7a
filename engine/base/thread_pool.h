#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace tessera {

// Runs the parts of a loop side by side. Workers spin briefly between loops, then sleep.
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(int index, int thread)>;

  // `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return static_cast<int>(inner_.size()); }

  // Calls `task` once for each index below `count`; `thread` is below threads(). One outside caller
  // at a time. A task may start an inner loop, in which threads with nothing else to do take part;
  // loops further in run on their own thread.
  void ParallelFor(int count, Task task);

 private:
  struct alignas(64) Share {
    std::atomic<uint64_t> range = 0;  // The next index in the low half, the end in the high half.
  };

  // Each thread takes its own share of the indices first. Neighbouring indices share data, and a
  // thread that gets the same rows in the next loop finds them in its own cache.
  struct alignas(64) Loop {
    std::vector<Share> shares;
    const Task* task = nullptr;  // Published by the stores to `shares`.
    std::atomic<int> unfinished = 0;
    std::atomic<bool> owner_asleep = false;
  };

  void Announce();
  // Runs indices until none is unclaimed. `own_share` is -1 for a thread that has none.
  void TakePart(Loop& loop, int own_share, int thread);
  void HelpInnerLoops(int thread);
  void Work(int thread);

  Loop outer_;
  std::vector<Loop> inner_;  // By the thread that started it.
  alignas(64) std::atomic<uint32_t> news_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace tessera
