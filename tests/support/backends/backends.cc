#include "tests/support/backends/backends.h"

#include <map>
#include <memory>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cuda/cuda_backend.h"
#include "tests/support/emulator/emulator.h"

namespace tessera::testing {
namespace {

constexpr std::string_view kCpuPrefix = "Cpu_";

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const std::string& name) {
  if (name == "Emulated") return emulator::MakeEmulatedBackend();
  if (name == "Cuda") return MakeCudaBackend(0);
  return MakeCpuBackend({.threads = 2, .instruction_set = name.substr(kCpuPrefix.size())});
}

}  // namespace

std::vector<std::string> BackendNames() {
  std::vector<std::string> names;
  for (const std::string& set : CpuInstructionSets()) names.push_back(Cat(kCpuPrefix, set));
  names.emplace_back("Emulated");
  if (const auto gpus = CudaDevices(); gpus.ok() && gpus->front().supported) {
    names.emplace_back("Cuda");
  }
  return names;
}

Backend& TestBackend(const std::string& name) {
  // Never destroyed: CUDA's libraries would have shut down first.
  static auto& backends = *new std::map<std::string, std::unique_ptr<Backend>>;
  std::unique_ptr<Backend>& backend = backends[name];
  if (backend == nullptr) backend = MakeBackend(name).value();
  return *backend;
}

}  // namespace tessera::testing
