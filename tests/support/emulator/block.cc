#include "tests/support/emulator/block.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "engine/base/numeric.h"
#include "tests/support/emulator/fiber.h"
#include "tests/support/emulator/memory.h"

namespace tessera::emulator {
namespace {

// Not a power of two, so that the tops of the stacks fall in different cache sets.
constexpr size_t kStackBytes = (64 << 10) + 320;

struct Thread {
  Fiber fiber;
  int number = 0;
  dim3 index;
  PendingCopies pending;
};

struct Warp {
  std::vector<Thread*> lanes;  // In the launch's order.
  std::array<void*, kLanes> operands{};
  WarpInstruction instruction = nullptr;
  int waiting = 0;
};

class Scheduler {
 public:
  std::string Run(const cudaLaunchConfig_t& config, Order order,
                  const std::function<void()>& body) {
    body_ = &body;
    fault_.clear();
    blockDim = config.blockDim;
    // The end of the block's share is the end of the mapping.
    shared_bytes_ = config.dynamicSmemBytes;
    shared_ = shared_memory_.data() + kMostSharedBytes - RoundUp(shared_bytes_, 16);
    ArrangeThreads(order);
    const dim3 grid = config.gridDim;
    for (const size_t block : Arrange(size_t{grid.x} * grid.y * grid.z, order)) {
      blockIdx = IndexIn(grid, block);
      RunBlock();
      if (!fault_.empty()) return fault_ + " in block " + std::to_string(block);
    }
    return {};
  }

  void MeetWarp(WarpInstruction instruction, void* operands) {
    Warp& warp = warps_[running_->number / kLanes];
    if (warp.waiting > 0 && warp.instruction != instruction) {
      Fault("the lanes of a warp met at different instructions");
    }
    warp.instruction = instruction;
    warp.operands[running_->number % kLanes] = operands;
    if (++warp.waiting == kLanes) {
      warp.waiting = 0;
      instruction(warp.operands);
      Wake(warp);
    }
    Yield();
  }

  void MeetBlock(int line) {
    if (at_barrier_ > 0 && line != barrier_line_) Fault("threads met at different barriers");
    barrier_line_ = line;
    if (++at_barrier_ == thread_count_) {
      at_barrier_ = 0;
      WakeAll();
    }
    Yield();
  }

  [[noreturn]] void Fault(const char* what) {
    fault_ = what;
    running_->fiber.SwitchTo(host_);
    std::abort();  // A faulted thread is never resumed.
  }

  std::byte* shared() const { return shared_; }
  size_t shared_bytes() const { return shared_bytes_; }
  Thread& running() const { return *running_; }

 private:
  static dim3 IndexIn(const dim3& size, size_t number) {
    return dim3(number % size.x, number / size.x % size.y, number / size.x / size.y);
  }

  std::vector<size_t> Arrange(size_t count, Order order) {
    std::vector<size_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    if (order == Order::kReverse) std::ranges::reverse(numbers);
    if (order == Order::kShuffled) std::ranges::shuffle(numbers, random_);
    return numbers;
  }

  void ArrangeThreads(Order order) {
    thread_count_ = static_cast<int>(blockDim.x * blockDim.y * blockDim.z);
    warp_order_ = Arrange(DivideUp(thread_count_, kLanes), order);
    const std::vector<size_t> lane_order = Arrange(kLanes, order);
    for (const size_t number : warp_order_) {
      Warp& warp = warps_[number];
      warp.waiting = 0;
      warp.lanes.clear();
      for (const size_t lane : lane_order) {
        const auto thread = static_cast<int>(number * kLanes + lane);
        if (thread >= thread_count_) continue;
        threads_[thread].number = thread;
        threads_[thread].index = IndexIn(blockDim, thread);
        warp.lanes.push_back(&threads_[thread]);
      }
    }
  }

  void RunBlock() {
    std::memset(shared_, kPoison, shared_bytes_);
    for (int i = 0; i < thread_count_; ++i) {
      threads_[i].fiber.Reset({stacks_.data() + i * kStackBytes, kStackBytes}, Enter);
      threads_[i].pending.copies.clear();
    }
    finished_ = 0;
    at_barrier_ = 0;
    ready_.clear();
    WakeAll();
    host_.SwitchTo(TakeReady());
    if (fault_.empty() && finished_ < thread_count_) {
      fault_ = "deadlock: " + std::to_string(finished_) + " threads have exited, " +
               std::to_string(at_barrier_) + " wait for their block and " +
               std::to_string(thread_count_ - finished_ - at_barrier_) + " for their warp";
    }
  }

  static void Enter();

  // `ready_` is a stack, so a warp keeps running until it needs the others.
  void Wake(const Warp& warp) {
    ready_.insert(ready_.end(), warp.lanes.rbegin(), warp.lanes.rend());
  }
  void WakeAll() {
    for (size_t i = warp_order_.size(); i > 0; --i) Wake(warps_[warp_order_[i - 1]]);
  }

  Fiber& TakeReady() {
    if (ready_.empty()) return host_;
    running_ = ready_.back();
    ready_.pop_back();
    threadIdx = running_->index;
    return running_->fiber;
  }

  void Yield() {
    Fiber& from = running_->fiber;
    if (Fiber& to = TakeReady(); &to != &from) from.SwitchTo(to);
  }

  GuardedMemory stacks_{kMostThreads * kStackBytes, 16};
  GuardedMemory shared_memory_{kMostSharedBytes, 16};
  std::vector<Thread> threads_{kMostThreads};
  std::array<Warp, kMostThreads / kLanes> warps_;
  std::minstd_rand random_;
  Fiber host_;

  const std::function<void()>* body_ = nullptr;
  std::byte* shared_ = nullptr;
  size_t shared_bytes_ = 0;
  int thread_count_ = 0;
  std::vector<size_t> warp_order_;
  std::string fault_;

  std::vector<Thread*> ready_;
  Thread* running_ = nullptr;
  int finished_ = 0;
  int at_barrier_ = 0;
  int barrier_line_ = 0;
};

// Made on first use and never destroyed, so that static back ends can still finish their work.
Scheduler* scheduler = nullptr;

void Scheduler::Enter() {
  (*scheduler->body_)();
  ++scheduler->finished_;
  scheduler->Yield();
}

}  // namespace

std::string RunGrid(const cudaLaunchConfig_t& config, Order order,
                    const std::function<void()>& thread) {
  if (scheduler == nullptr) scheduler = new Scheduler;
  return scheduler->Run(config, order, thread);
}

void Fault(const char* what) { scheduler->Fault(what); }

void MeetWarp(WarpInstruction instruction, void* operands) {
  scheduler->MeetWarp(instruction, operands);
}

void CheckShared(const void* address, size_t bytes) {
  CheckAlignment(address, bytes);
  const auto* first = static_cast<const std::byte*>(address);
  if (first < scheduler->shared() ||
      first + bytes > scheduler->shared() + scheduler->shared_bytes()) {
    Fault("address outside shared memory");
  }
}

PendingCopies& ThreadCopies() { return scheduler->running().pending; }

}  // namespace tessera::emulator

std::byte* tessera::ptx::SharedMemory() { return emulator::scheduler->shared(); }

void emulated_cuda::__syncthreads(int line) { tessera::emulator::scheduler->MeetBlock(line); }
