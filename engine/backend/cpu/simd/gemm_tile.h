// The innermost loops of matrix products: a tile of sums, held in registers over the whole depth.
// This is the only code that differs between instruction sets.
//
// Weights are packed in panels of up to kTileColumns outputs. Within a panel they are
// [depth / kStep][outputs][kStep], so each step loads one vector per kLanes outputs.
#pragma once

#include "engine/backend/cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {

// Sums in order along the depth, whatever the tile's size.
struct FloatDot {
  using Input = float;
  using Weight = float;
  using Total = float;
  using Weights = Floats;
  static constexpr int kStep = 1;

  struct Accumulator {
    Floats sum = Zeros();
    HWY_INLINE void Add(Floats x, Floats w) { sum = hn::MulAdd(x, w, sum); }
    HWY_INLINE void StoreTo(float* to) const { Store(sum, to); }
  };
  HWY_INLINE static Floats LoadWeights(const float* from) { return Load(from); }
  HWY_INLINE static Floats Broadcast(const float* from) { return Splat(*from); }
};

HWY_INLINE Ints BroadcastWord(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return hn::Set(kInts, word);
}

#if HWY_TARGET == HWY_AVX3

// Four unsigned bytes times four signed ones per lane.
struct Int8Dot {
  using Input = uint8_t;
  using Weight = int8_t;
  using Total = int32_t;
  using Weights = Ints;
  static constexpr int kStep = 4;

  struct Accumulator {
    Ints sum = hn::Zero(kInts);
    // Highway has VNNI only in a target that Cascade Lake lacks, and GCC copies the accumulator
    // around the intrinsic.
    HWY_INLINE void Add(Ints x, Ints w) {
      auto raw = sum.raw;  // Naming the member in the asm would pin the whole tile to memory.
      asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(x.raw), "v"(w.raw));
      sum.raw = raw;
    }
    HWY_INLINE void StoreTo(int32_t* to) const { hn::StoreU(sum, kInts, to); }
  };
  HWY_INLINE static Ints LoadWeights(const int8_t* from) {
    return hn::LoadU(kInts, reinterpret_cast<const int32_t*>(from));
  }
  HWY_INLINE static Ints Broadcast(const uint8_t* from) { return BroadcastWord(from); }
};

#else

// Two pairs of 16-bit values per lane. The byte instructions of AVX2 would saturate.
struct Int8Dot {
  using Input = int16_t;
  using Weight = int8_t;
  using Total = int32_t;
  using Weights = hn::Vec<hn::ScalableTag<int16_t>>;
  static constexpr int kStep = 2;

  struct Accumulator {
    Ints sum = hn::Zero(kInts);
    Ints second = hn::Zero(kInts);  // Only Arm uses it.
    HWY_INLINE void Add(Weights x, Weights w) {
      sum = hn::ReorderWidenMulAccumulate(kInts, x, w, sum, second);
#if HWY_ARCH_X86
      auto raw = sum.raw;
      asm("" : "+x"(raw));  // Or else GCC does all the products first, and spills them.
      sum.raw = raw;
#endif
    }
    HWY_INLINE void StoreTo(int32_t* to) const {
      hn::StoreU(hn::RearrangeToOddPlusEven(sum, second), kInts, to);
    }
  };
  HWY_INLINE static Weights LoadWeights(const int8_t* from) {
    const hn::ScalableTag<int16_t> halves;
    return hn::PromoteTo(halves, hn::LoadU(hn::Rebind<int8_t, decltype(halves)>(), from));
  }
  HWY_INLINE static Weights Broadcast(const int16_t* from) {
    return hn::BitCast(hn::ScalableTag<int16_t>(), BroadcastWord(from));
  }
};

#endif

// How many tiles' prefetches cover one panel.
inline constexpr int kPrefetchShares = 4;

// Writes totals[kRows][kTileColumns]. `depth` is a multiple of the step. Meanwhile one share of a
// panel, from `prefetch` on, is brought into cache.
template <typename Dot, int kRows, int kVectors>
HWY_NOINLINE void MultiplyTile(const typename Dot::Input* x, ptrdiff_t x_stride,
                               const typename Dot::Weight* panel, int depth,
                               const typename Dot::Weight* prefetch, typename Dot::Total* totals) {
  constexpr int kPerVector = kLanes * Dot::kStep;
  typename Dot::Accumulator sums[kRows][kVectors] = {};
  for (const auto* end = x + depth; x < end; x += Dot::kStep, panel += kVectors * kPerVector) {
    typename Dot::Weights w[kVectors];
    TESSERA_UNROLL
    for (int v = 0; v < kVectors; ++v) w[v] = Dot::LoadWeights(panel + v * kPerVector);
    if constexpr (kRows > 2) {
      __builtin_prefetch(prefetch, 0, 2);
      prefetch += kTileVectors * kPerVector / kPrefetchShares;
    }
    TESSERA_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const auto inputs = Dot::Broadcast(x + r * x_stride);
      TESSERA_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v].Add(inputs, w[v]);
    }
  }
  TESSERA_UNROLL
  for (int r = 0; r < kRows; ++r) {
    TESSERA_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v].StoreTo(totals + r * kTileColumns + v * kLanes);
  }
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
