// Host twins of the warp instructions and of cp.async. Fragments are laid out as in the PTX ISA
// manual, where a lane is 4g + t.
#include <bit>
#include <cstring>

#include "tests/support/emulator/block.h"
#include "tests/support/emulator/memory.h"

namespace tessera::emulator {
namespace {

using Operands = std::array<void*, kLanes>;

constexpr size_t kCopyBytes = 16;

void DoNothing(const Operands& /*operands*/) {}

struct Shuffle {
  float value;
  int distance;
  float result;
};

void DoShuffle(const Operands& operands) {
  for (int lane = 0; lane < kLanes; ++lane) {
    auto& own = *static_cast<Shuffle*>(operands[lane]);
    own.result = static_cast<Shuffle*>(operands[lane ^ own.distance])->value;
  }
}

struct MatrixLoad {
  uint32_t* to;
  const void* row;
};

template <bool kTransposed>
void DoLoadMatrices(const Operands& operands) {
  uint16_t cells[4][8][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const void* row = static_cast<MatrixLoad*>(operands[lane])->row;
    CheckShared(row, sizeof(cells[0][0]));
    std::memcpy(cells[lane / 8][lane % 8], row, sizeof(cells[0][0]));
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const int g = lane / 4;
    const int t = lane % 4;
    for (int j = 0; j < 4; ++j) {
      const uint32_t low = kTransposed ? cells[j][2 * t][g] : cells[j][g][2 * t];
      const uint32_t high = kTransposed ? cells[j][2 * t + 1][g] : cells[j][g][2 * t + 1];
      static_cast<MatrixLoad*>(operands[lane])->to[j] = low | high << 16U;
    }
  }
}

template <typename Sum>
struct Mma {
  Sum* c;
  const uint32_t* a;
  uint32_t b[2];
};

struct Bf16 {
  uint16_t bits;
};

float Widen(Bf16 x) { return std::bit_cast<float>(static_cast<uint32_t>(x.bits) << 16U); }
int16_t Widen(int16_t x) { return x; }

// Counted in bytes, the layouts are the same for every type: 32 along k, in two halves.
template <typename Sum, typename A, typename B>
void DoMma(const Operands& operands) {
  constexpr int kPerRegister = sizeof(uint32_t) / sizeof(A);
  constexpr int kDepth = 8 * kPerRegister;
  A a[16][kDepth];
  B b[8][kDepth];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& own = *static_cast<Mma<Sum>*>(operands[lane]);
    const int g = lane / 4;
    for (int half = 0; half < 2; ++half) {
      const int k = (4 * half + lane % 4) * kPerRegister;
      std::memcpy(&a[g][k], &own.a[2 * half], sizeof(uint32_t));
      std::memcpy(&a[g + 8][k], &own.a[2 * half + 1], sizeof(uint32_t));
      std::memcpy(&b[g][k], &own.b[half], sizeof(uint32_t));
    }
  }
  using Wide = decltype(Widen(A()));
  Wide columns[kDepth][8];
  for (int k = 0; k < kDepth; ++k) {
    for (int n = 0; n < 8; ++n) columns[k][n] = Widen(b[n][k]);
  }
  for (int m = 0; m < 16; ++m) {
    Sum sums[8] = {};
    for (int k = 0; k < kDepth; ++k) {
      const Wide left = Widen(a[m][k]);
      for (int n = 0; n < 8; ++n) sums[n] += left * columns[k][n];
    }
    for (int n = 0; n < 8; ++n) {
      static_cast<Mma<Sum>*>(operands[m % 8 * 4 + n / 2])->c[m / 8 * 2 + n % 2] += sums[n];
    }
  }
}

template <typename Sum, typename A, typename B>
void MeetForMma(Mma<Sum> operands) {
  MeetWarp(DoMma<Sum, A, B>, &operands);
}

template <bool kTransposed>
void MeetForLoad(MatrixLoad operands) {
  MeetWarp(DoLoadMatrices<kTransposed>, &operands);
}

uint32_t RoundToBf16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::isnan(x) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16U) % 2) >> 16U;
}

}  // namespace

void WaitForCopies(int pending) {
  PendingCopies& thread = ThreadCopies();
  std::erase_if(thread.copies, [&](const PendingCopies::Copy& copy) {
    if (copy.group >= thread.committed_groups - pending) return false;
    if (copy.from == nullptr) {
      std::memset(copy.to, 0, kCopyBytes);
    } else {
      std::memcpy(copy.to, copy.from, kCopyBytes);
    }
    return true;
  });
}

}  // namespace tessera::emulator

namespace tessera::ptx {

uint32_t PackBf16(float low, float high) {
  return emulator::RoundToBf16(low) | emulator::RoundToBf16(high) << 16U;
}

void CopyAsync(void* to, const void* from, bool present) {
  emulator::CheckShared(to, emulator::kCopyBytes);
  emulator::CheckAlignment(from, emulator::kCopyBytes);
  std::memset(to, emulator::kPoison, emulator::kCopyBytes);
  emulator::PendingCopies& thread = emulator::ThreadCopies();
  thread.copies.push_back({to, present ? from : nullptr, thread.committed_groups});
}

void CommitCopies() { ++emulator::ThreadCopies().committed_groups; }

void LoadMatrices(uint32_t (&to)[4], const void* row) { emulator::MeetForLoad<false>({to, row}); }

void LoadMatricesTransposed(uint32_t (&to)[4], const void* row) {
  emulator::MeetForLoad<true>({to, row});
}

void MmaSigned(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::MeetForMma<int32_t, int8_t, int8_t>({c, a, {b0, b1}});
}

void MmaUnsigned(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::MeetForMma<int32_t, uint8_t, int8_t>({c, a, {b0, b1}});
}

void MmaBf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::MeetForMma<float, emulator::Bf16, emulator::Bf16>({c, a, {b0, b1}});
}

}  // namespace tessera::ptx

void emulated_cuda::__syncwarp() {
  tessera::emulator::MeetWarp(tessera::emulator::DoNothing, nullptr);
}

float emulated_cuda::__shfl_xor_sync(unsigned lanes, float value, int distance) {
  if (lanes != UINT32_MAX) tessera::emulator::Fault("only whole warps are emulated");
  tessera::emulator::Shuffle operands{value, distance % tessera::emulator::kLanes, 0};
  tessera::emulator::MeetWarp(tessera::emulator::DoShuffle, &operands);
  return operands.result;
}
