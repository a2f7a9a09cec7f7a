#include "tests/support/emulator/emulator.h"

#include "engine/backend/cuda/gpu_backend.h"

namespace tessera::emulator {

absl::StatusOr<std::unique_ptr<Backend>> MakeEmulatedBackend(int ordinal) {
  return gpu::MakeBackend(ordinal, /*threads=*/1);
}

}  // namespace tessera::emulator
