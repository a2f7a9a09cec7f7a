#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/backend/backend.h"

namespace tessera {

struct CpuOptions {
  int threads = 0;  // 0 takes what affinity and the cgroup's quota allow.
  // One of CpuInstructionSets(). Empty takes $TESSERA_CPU_ISA, or else the fastest.
  std::string instruction_set;
};

// Those that this machine can run, fastest first, out of "avx512vnni", "avx2" and "portable".
std::vector<std::string> CpuInstructionSets();

absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const CpuOptions& options = {});

}  // namespace tessera
