// Prints as JSON what this machine can do at most on THREADS cores: int8 operations a second, a
// multiply-add being two, and bytes a second read from memory.
//
//   hardware_limits THREADS
#include <sys/auxv.h>

#include <sys/mman.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <memory>
#include <thread>
#include <tuple>
#include <vector>

namespace tessera {
namespace {

constexpr int kTrials = 8;
constexpr int kRounds = 1 << 22;
constexpr int kChains = 12;  // Independent sums, enough to hide an instruction's latency.

// In assembly, so that no compiler removes the work or needs a flag for the instruction. `\r`
// stands for the register of each chain.
#define TESSERA_REPEAT(instructions, ...)                                                        \
  [] {                                                                                           \
    for (int round = 0; round < kRounds; ++round) {                                              \
      asm volatile(".irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions "\n.endr" ::: __VA_ARGS__); \
    }                                                                                            \
  }

struct DotProduct {
  const char* name;
  int bytes;  // Pairs multiplied by one step of one chain.
  void (*repeat)();
};

#ifdef __x86_64__
#define TESSERA_DOT(instructions)                                                              \
  TESSERA_REPEAT(instructions, "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", \
                 "xmm8", "xmm9", "xmm10", "xmm11", "xmm13")

DotProduct BestDotProduct() {
  if (__builtin_cpu_supports("avx512vnni")) {
    return {"AVX-512 VNNI", 64, TESSERA_DOT("vpdpbusd %%zmm14, %%zmm15, %%zmm\\r")};
  }
  if (__builtin_cpu_supports("avxvnni")) {
    return {"AVX-VNNI", 32, TESSERA_DOT("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\r")};
  }
  if (__builtin_cpu_supports("avx2")) {
    return {"AVX2", 32,
            TESSERA_DOT("vpmaddubsw %%ymm14, %%ymm15, %%ymm13\n"
                        "vpmaddwd %%ymm12, %%ymm13, %%ymm13\n"
                        "vpaddd %%ymm13, %%ymm\\r, %%ymm\\r")};
  }
  return {"SSSE3", 16,
          TESSERA_DOT("movdqa %%xmm15, %%xmm13\n"
                      "pmaddubsw %%xmm14, %%xmm13\n"
                      "pmaddwd %%xmm12, %%xmm13\n"
                      "paddd %%xmm13, %%xmm\\r")};
}
#else
#define TESSERA_DOT(instructions)                                                                 \
  TESSERA_REPEAT(instructions, "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", \
                 "v11", "v13")

DotProduct BestDotProduct() {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    return {"Arm dot product", 16,
            TESSERA_DOT(".arch armv8.2-a+dotprod\nsdot v\\r\\().4s, v14.16b, v15.16b")};
  }
  return {"NEON", 16,
          TESSERA_DOT("smull v13.8h, v14.8b, v15.8b\n"
                      "smlal2 v13.8h, v14.16b, v15.16b\n"
                      "sadalp v\\r\\().4s, v13.8h")};
}
#endif

// The shortest time in which `work(thread)` ends on all threads.
template <typename Work>
double BestSeconds(int threads, const Work& work) {
  using Clock = std::chrono::steady_clock;
  Clock::duration best = Clock::duration::max();
  for (int trial = 0; trial < kTrials; ++trial) {
    const Clock::time_point start = Clock::now();
    std::vector<std::jthread> team;
    team.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) team.emplace_back(work, thread);
    team.clear();
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

double BytesPerSecond(int threads) {
  constexpr size_t kBytes = size_t{1} << 30;  // Far more than any cache holds.
  constexpr size_t kLine = 64;
  constexpr size_t kStreams = 4;  // One alone does not keep a core's prefetchers busy.
  const auto memory = std::make_unique_for_overwrite<uint8_t[]>(kBytes);
  constexpr size_t kPage = size_t{64} << 10;
  // Huge pages, as weights have. Small ones would measure the page walks.
  madvise(memory.get() + (-reinterpret_cast<uintptr_t>(memory.get()) % kPage), kBytes - kPage,
          MADV_HUGEPAGE);
  std::fill_n(memory.get(), kBytes, 1);
  const size_t length = kBytes / threads / kStreams;
  const double seconds = BestSeconds(threads, [&](int thread) {
    const volatile uint8_t* part = memory.get() + (thread * kStreams * length);
    for (size_t at = 0; at < length; at += kLine) {
      for (size_t stream = 0; stream < kStreams; ++stream)
        std::ignore = +part[(stream * length) + at];
    }
  });
  return kBytes / seconds;
}

}  // namespace
}  // namespace tessera

int main(int argc, char** argv) {
  int threads = 0;
  if (argc == 2) std::from_chars(argv[1], argv[1] + std::strlen(argv[1]), threads);
  if (threads < 1) {
    std::cerr << "Usage: hardware_limits THREADS\n";
    return 2;
  }
  const tessera::DotProduct dot = tessera::BestDotProduct();
  const double operations = 2.0 * dot.bytes * tessera::kChains * tessera::kRounds * threads;
  const double seconds = tessera::BestSeconds(threads, [&](int /*thread*/) { dot.repeat(); });
  std::cout << R"({"instructions": ")" << dot.name << R"(", "operations_per_second": )"
            << operations / seconds << R"(, "bytes_per_second": )"
            << tessera::BytesPerSecond(threads) << "}\n";
}
