// The CUDA back end. This header needs no toolkit, and its functions exist in every build.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/backend/backend.h"

namespace tessera {

struct CudaDevice {
  int ordinal = 0;
  std::string name;        // For people, such as "cuda:0 (NVIDIA H100, sm_90, 79 GiB)".
  bool supported = false;  // Whether it is sm_80 or newer.
};

// At least one GPU, or else the reason: no driver, no device, or a build without the toolkit.
absl::StatusOr<std::vector<CudaDevice>> CudaDevices();

// `threads` is for the host's work, such as reading weights; 0 takes all that the process may use.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(int ordinal, int threads = 0);

}  // namespace tessera
