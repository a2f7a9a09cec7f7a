// Runs the CUDA back end's own source, host code and kernels alike, on the CPU. That shows logic:
// it cannot show speed, races in global memory, or a wrong instruction in ptx.h.
//
// - Each thread is a fiber. A warp runs as far as it can before the next one starts, and the order
//   of threads and blocks changes from launch to launch, so a missing barrier changes results.
// - Deadlocks, divergent warps, misaligned accesses and launches past a GPU's limits are errors.
// - Fresh memory starts with NaNs and ends at an inaccessible page. Host code that touches device
//   memory crashes, as it would with a GPU.
// - Queued work runs only when the host waits for it, and asynchronous copies only at their wait.
// - cuBLASLt is a stand-in that enforces the documented rules for int8.
#pragma once

#include <memory>

#include "engine/backend/backend.h"
#include "tests/support/emulator/settings.h"

namespace tessera::emulator {

absl::StatusOr<std::unique_ptr<Backend>> MakeEmulatedBackend(int ordinal = 0);

}  // namespace tessera::emulator
