// The innermost step of every product, and the tile of sums that repeats it. This is the only code
// that differs between instruction sets.
//
// A Dot multiplies kStep consecutive inputs, the same in every lane, by each lane's own kStep
// weights, and adds them to the lane's total.
#pragma once

#include "engine/backend/cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {

struct FloatDot {
  using Input = float;
  using Total = float;
  using Weights = Floats;
  static constexpr int kStep = 1;

  struct Accumulator {
    Floats sum;
    HWY_INLINE Accumulator() {}  // NOLINT(modernize-use-equals-default): see TileSums.
    HWY_INLINE void Clear() { sum = Zeros(); }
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

// The asm below works on a copy of the sum: naming the member would pin the whole tile to memory.
// It stands in for VNNI's intrinsics because Highway has them only in a target that Cascade Lake
// lacks.

// Pairs of 16-bit values.
struct Int16Dot {
  using Input = int16_t;
  using Total = int32_t;
  using Halves = hn::ScalableTag<int16_t>;
  using Weights = hn::Vec<Halves>;
  static constexpr int kStep = 2;

  struct Accumulator {
    Ints sum;
#if HWY_ARCH_X86
    HWY_INLINE void Clear() { sum = hn::Zero(kInts); }
    HWY_INLINE void Add(Weights x, Weights w) {
#if HWY_TARGET == HWY_AVX3
      auto raw = sum.raw;
      asm("vpdpwssd %2, %1, %0" : "+v"(raw) : "v"(x.raw), "v"(w.raw));
#else
      auto raw = hn::ReorderWidenMulAccumulate(kInts, x, w, sum, sum).raw;
      asm("" : "+x"(raw));  // Or else GCC does all the products first, and spills them.
#endif
      sum.raw = raw;
    }
    HWY_INLINE void StoreTo(int32_t* to) const { hn::StoreU(sum, kInts, to); }
#else
    Ints second;
    HWY_INLINE Accumulator() {}  // NOLINT(modernize-use-equals-default): see TileSums.
    HWY_INLINE void Clear() { sum = second = hn::Zero(kInts); }
    HWY_INLINE void Add(Weights x, Weights w) {
      sum = hn::ReorderWidenMulAccumulate(kInts, x, w, sum, second);
    }
    HWY_INLINE void StoreTo(int32_t* to) const {
      hn::StoreU(hn::RearrangeToOddPlusEven(sum, second), kInts, to);
    }
#endif
  };
  HWY_INLINE static Weights LoadWeights(const int16_t* from) { return hn::LoadU(Halves(), from); }
  HWY_INLINE static Weights LoadWeights(const int8_t* from) {
    return hn::PromoteTo(Halves(), hn::LoadU(hn::Rebind<int8_t, Halves>(), from));
  }
  HWY_INLINE static Weights Broadcast(const int16_t* from) {
    return hn::BitCast(Halves(), BroadcastWord(from));
  }
};

#if HWY_TARGET == HWY_AVX3

// Four unsigned bytes times four signed ones.
struct Int8Dot {
  using Input = uint8_t;
  using Total = int32_t;
  using Weights = Ints;
  static constexpr int kStep = 4;

  struct Accumulator {
    Ints sum;
    HWY_INLINE void Clear() { sum = hn::Zero(kInts); }
    HWY_INLINE void Add(Ints x, Ints w) {
      auto raw = sum.raw;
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

// The byte instructions of AVX2 would saturate, so bytes are widened.
using Int8Dot = Int16Dot;

#endif

// Sums for kRows rows of inputs and kVectors vectors of weights, held in registers. Each is summed
// in the order of the steps, whatever the tile's size.
template <typename Dot, int kRows, int kVectors>
class TileSums {
 public:
  // An implicit constructor would not be compiled for this instruction set.
  HWY_INLINE TileSums() {
    TESSERA_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TESSERA_UNROLL
      for (int v = 0; v < kVectors; ++v) sums_[r][v].Clear();
    }
  }

  // `weights(v)` points at this step's weights for vector v.
  template <typename WeightsOf>
  HWY_INLINE void Step(const Dot::Input* x, ptrdiff_t x_stride, const WeightsOf& weights) {
    typename Dot::Weights w[kVectors];
    TESSERA_UNROLL
    for (int v = 0; v < kVectors; ++v) w[v] = Dot::LoadWeights(weights(v));
    TESSERA_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const auto inputs = Dot::Broadcast(x + r * x_stride);
      TESSERA_UNROLL
      for (int v = 0; v < kVectors; ++v) sums_[r][v].Add(inputs, w[v]);
    }
  }

  HWY_INLINE void StoreTo(Dot::Total* totals, ptrdiff_t stride) const {
    TESSERA_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TESSERA_UNROLL
      for (int v = 0; v < kVectors; ++v) sums_[r][v].StoreTo(totals + r * stride + v * kLanes);
    }
  }

 private:
  Dot::Accumulator sums_[kRows][kVectors];
};

// Calls `body.template operator()<rows, vectors>()` for the largest tile within these sizes.
template <typename Body>
HWY_INLINE void WithTileShape(int rows, int columns, const Body& body) {
  WithCount<kTileRows>(rows, [&]<int kRows>() {
    WithCount<kTileVectors>((columns + kLanes - 1) / kLanes,
                            [&]<int kVectors>() { body.template operator()<kRows, kVectors>(); });
  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
