#include "engine/base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <utility>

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

// Where the calling thread stands among the loops of a pool.
struct Place {
  const ThreadPool* pool = nullptr;
  int thread = 0;
  bool in_inner_loop = false;
};
thread_local Place place;

}  // namespace

ThreadPool::ThreadPool(int threads) : inner_(threads) {
  outer_.shares = std::vector<Share>(threads);
  for (Loop& loop : inner_) loop.shares = std::vector<Share>(1);
  for (int thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread] { Work(thread); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  Announce();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Announce() {
  ++news_;
  news_.notify_all();
}

void ThreadPool::ParallelFor(int count, Task task) {
  const bool nested = place.pool == this;
  const int thread = nested ? place.thread : 0;
  if (count <= 1 || workers_.empty() || (nested && place.in_inner_loop)) {
    for (int index = 0; index < count; ++index) task(index, thread);
    return;
  }
  Loop& loop = nested ? inner_[thread] : outer_;
  loop.task = &task;
  loop.unfinished.store(count, std::memory_order_relaxed);
  const uint64_t shares = loop.shares.size();
  for (uint64_t i = 0; i < shares; ++i) {
    const uint64_t begin = count * i / shares;
    const uint64_t end = count * (i + 1) / shares;
    loop.shares[i].range.store(end << 32U | begin, std::memory_order_release);
  }
  Announce();
  TakePart(loop, 0, thread);
  // Only claimed indices are waited for, so a worker that wakes late delays nobody.
  while (loop.unfinished != 0) {
    const uint32_t seen = news_;
    if (!nested) HelpInnerLoops(thread);
    if (Spin([&] { return loop.unfinished == 0 || news_ != seen; })) continue;
    loop.owner_asleep = true;
    if (loop.unfinished != 0) news_.wait(seen);
    loop.owner_asleep = false;
  }
}

void ThreadPool::TakePart(Loop& loop, int own_share, int thread) {
  const Place outside = std::exchange(place, {this, thread, &loop != &outer_});
  int finished = 0;
  for (size_t i = 0; i < loop.shares.size(); ++i) {
    const bool own = i == 0 && own_share >= 0;
    std::atomic<uint64_t>& range =
        loop.shares[(std::max(own_share, 0) + i) % loop.shares.size()].range;
    uint64_t seen = range.load(std::memory_order_relaxed);
    while (static_cast<uint32_t>(seen) < seen >> 32U) {
      // The owner takes from the front and the others from the back.
      const uint64_t rest = own ? seen + 1 : seen - (uint64_t{1} << 32U);
      if (!range.compare_exchange_weak(seen, rest, std::memory_order_acquire)) continue;
      (*loop.task)(static_cast<int>(own ? seen : rest >> 32U), thread);
      ++finished;
      seen = rest;
    }
  }
  place = outside;
  if (finished > 0 && loop.unfinished.fetch_sub(finished) == finished && loop.owner_asleep) {
    Announce();
  }
}

void ThreadPool::HelpInnerLoops(int thread) {
  for (int i = 1; i < threads(); ++i) TakePart(inner_[(thread + i) % threads()], -1, thread);
}

void ThreadPool::Work(int thread) {
  for (uint32_t seen = 0;;) {
    if (!Spin([&] { return news_.load(std::memory_order_relaxed) != seen; })) news_.wait(seen);
    seen = news_;
    if (stopping_) return;
    TakePart(outer_, thread, thread);
    HelpInnerLoops(thread);
  }
}

}  // namespace tessera
