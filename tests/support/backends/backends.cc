#include "tests/support/backends/backends.h"

#include <map>
#include <memory>

#include "engine/backend/cpu/cpu_backend.h"

namespace tessera::testing {
namespace {

constexpr std::string_view kCpuPrefix = "Cpu_";

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const std::string& name) {
  return MakeCpuBackend({.threads = 2, .instruction_set = name.substr(kCpuPrefix.size())});
}

}  // namespace

std::vector<std::string> BackendNames() {
  std::vector<std::string> names;
  for (const std::string& set : CpuInstructionSets()) names.push_back(Cat(kCpuPrefix, set));
  return names;
}

Backend& TestBackend(const std::string& name) {
  static std::map<std::string, std::unique_ptr<Backend>> backends;
  std::unique_ptr<Backend>& backend = backends[name];
  if (backend == nullptr) backend = MakeBackend(name).value();
  return *backend;
}

}  // namespace tessera::testing
