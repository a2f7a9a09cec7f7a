// What cuda_backend.h forwards to. The tests compile all of namespace gpu a second time, under
// another name, against the emulator.
#pragma once

#include "engine/backend/cuda/cuda_backend.h"

namespace tessera::gpu {

absl::StatusOr<std::vector<CudaDevice>> ListDevices();
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(int ordinal, int threads);

}  // namespace tessera::gpu
