// Runs thread blocks, one at a time. Not thread-safe: runtime.cc holds a lock around it.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "tests/support/emulator/settings.h"

namespace tessera::emulator {

inline constexpr int kLanes = 32;
inline constexpr int kMostThreads = 1024;
inline constexpr size_t kMostSharedBytes = 99 << 10;

// Calls `thread` for each thread of the grid. Returns what went wrong, or nothing.
std::string RunGrid(const cudaLaunchConfig_t& config, Order order,
                    const std::function<void()>& thread);

// The rest is for the running thread.

// Does a warp's instruction, given each lane's operands.
using WarpInstruction = void (*)(const std::array<void*, kLanes>& operands);
// Returns once all lanes have come with the same instruction, and it is done.
void MeetWarp(WarpInstruction instruction, void* operands);

// Faults unless the bytes are aligned to their size and in the block's shared memory.
void CheckShared(const void* address, size_t bytes);

// The thread's asynchronous copies that have not been waited for.
struct PendingCopies {
  struct Copy {
    void* to;
    const void* from;  // Null for zeros.
    int group;
  };
  std::vector<Copy> copies;
  int committed_groups = 0;
};
PendingCopies& ThreadCopies();

}  // namespace tessera::emulator
