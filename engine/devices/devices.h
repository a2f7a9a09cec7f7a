// Chooses and opens the device that `--device` names.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/cuda/cuda_backend.h"

namespace tessera {

struct OpenedDevice {
  std::unique_ptr<Backend> backend;
  std::string choice;  // One sentence for the log: what was chosen, and why.
};

// Where GPUs come from. Tests pass emulated ones.
struct GpuSource {
  std::function<absl::StatusOr<std::vector<CudaDevice>>()> list;
  std::function<absl::StatusOr<std::unique_ptr<Backend>>(int ordinal, int threads)> open;
};

// `name` is "auto", "cpu", "cuda" or "cuda:N". "auto" takes the first supported GPU, or else the
// CPU. A GPU must pass SelfTest; if it does not, the error gives the cause and points to
// `--device cpu`. `threads` is for the CPU, where 0 takes all that the process may use.
absl::StatusOr<OpenedDevice> OpenDevice(std::string_view name, int threads = 0);
absl::StatusOr<OpenedDevice> OpenDevice(std::string_view name, int threads, const GpuSource& gpus);

}  // namespace tessera
