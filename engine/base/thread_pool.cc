#include "engine/base/thread_pool.h"

#include <chrono>

namespace tessera {
namespace {

// Long enough to bridge the host's work between two decode steps.
constexpr std::chrono::microseconds kSpinTime(300);

// Returns whether `ready` came true within kSpinTime.
template <typename Ready>
bool Spin(Ready ready) {
  constexpr int kPollsPerYield = 128;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < kPollsPerYield; ++i) {
      if (ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    std::this_thread::yield();  // The thread that we wait for may need this core.
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread] { Work(thread); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++round_;
  round_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::ParallelFor(int count, Task task) {
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) task(index, 0);
    return;
  }
  task_ = &task;
  unfinished_.store(count, std::memory_order_relaxed);
  const uint64_t shares = shares_.size();
  for (uint64_t i = 0; i < shares; ++i) {
    const uint64_t begin = count * i / shares;
    const uint64_t end = count * (i + 1) / shares;
    shares_[i].range.store(end << 32U | begin, std::memory_order_release);
  }
  ++round_;
  round_.notify_all();
  RunShares(0);
  // Only claimed indices are waited for, so a worker that wakes late delays nobody.
  while (!Spin([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    if (const int left = unfinished_.load(); left != 0) unfinished_.wait(left);
  }
}

void ThreadPool::RunShares(int thread) {
  int finished = 0;
  for (size_t i = 0; i < shares_.size(); ++i) {
    std::atomic<uint64_t>& range = shares_[(thread + i) % shares_.size()].range;
    uint64_t seen = range.load(std::memory_order_relaxed);
    while (static_cast<uint32_t>(seen) < seen >> 32U) {
      // The owner takes from the front and the others from the back.
      const uint64_t rest = i == 0 ? seen + 1 : seen - (uint64_t{1} << 32U);
      if (!range.compare_exchange_weak(seen, rest, std::memory_order_acquire)) continue;
      (*task_)(static_cast<int>(i == 0 ? seen : rest >> 32U), thread);
      ++finished;
      seen = rest;
    }
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
}

void ThreadPool::Work(int thread) {
  for (uint32_t seen = 0;;) {
    if (!Spin([&] { return round_.load(std::memory_order_relaxed) != seen; })) round_.wait(seen);
    seen = round_.load();
    if (stopping_) return;
    RunShares(thread);
  }
}

}  // namespace tessera
