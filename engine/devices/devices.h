// Chooses and opens the device that `--device` names.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/backend/backend.h"

namespace tessera {

struct OpenedDevice {
  std::unique_ptr<Backend> backend;
  std::string choice;  // One sentence for the log: what was chosen, and why.
};

// `name` is "auto", "cpu", "cuda" or "cuda:N". "auto" takes the first supported GPU, or else the
// CPU. A GPU must pass SelfTest; if it does not, the error gives the cause and points to
// `--device cpu`. `threads` is for the CPU, where 0 takes all that the process may use.
absl::StatusOr<OpenedDevice> OpenDevice(std::string_view name, int threads = 0);

}  // namespace tessera
