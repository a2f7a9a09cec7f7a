#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace tessera {

// Runs the parts of one kernel side by side. Workers spin briefly between kernels, then sleep.
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(int index, int thread)>;

  // `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls `task` once for each index below `count`; `thread` is below threads(). One caller at a
  // time, and tasks must not call back in.
  void ParallelFor(int count, Task task);

 private:
  // The indices that a thread takes first. Neighbouring indices share data, and a thread that
  // gets the same rows in the next kernel finds them in its own cache.
  struct alignas(64) Share {
    std::atomic<uint64_t> range = 0;  // The next index in the low half, the end in the high half.
  };

  void Work(int thread);
  void RunShares(int thread);

  std::vector<Share> shares_;
  const Task* task_ = nullptr;  // Published by the stores to `shares_`.
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> round_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace tessera
