// Vector types and loops for the instruction set that this copy of simd/ is compiled for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<int32_t> kInts;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;

inline constexpr int kLanes = HWY_LANES(float);
// The accumulators of a product: as many rows and vectors as the registers hold.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
inline constexpr int kTileColumns = kTileVectors * kLanes;

// Tiles must be unrolled to stay in registers.
#define TESSERA_UNROLL _Pragma("GCC unroll 16")

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats Zeros() { return hn::Zero(kFloats); }
HWY_INLINE Floats Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void Store(Floats v, float* to) { hn::StoreU(v, kFloats, to); }
HWY_INLINE float Sum(Floats v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }
HWY_INLINE float Largest(Floats v) { return hn::GetLane(hn::MaxOfLanes(kFloats, v)); }

// Narrow rows are handled this many at a time, stage by stage. One row alone is a chain of
// reductions, roots and divisions that leaves the processor waiting.
inline constexpr int kRowGroup = 16;

// Writes `combine` over the lanes of each of up to kRowGroup vectors, which it overwrites. Every
// vector's lanes are paired in the same order. `results` has room for kRowGroup.
template <typename Combine>
HWY_INLINE void ReduceEach(Floats* vectors, int count, float* results, const Combine& combine) {
  TESSERA_UNROLL
  for (int width = kLanes; width > 1; width /= 2) {
    for (int i = 0; i < count; i += 2) {
      const Floats low = vectors[i];
      const Floats high = vectors[std::min(i + 1, count - 1)];
      vectors[i / 2] =
          combine(hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low));
    }
    count = (count + 1) / 2;
  }
  for (int i = 0; i < count; ++i) Store(vectors[i], results + i * kLanes);
}
HWY_INLINE void SumEach(Floats* vectors, int count, float* sums) {
  ReduceEach(vectors, count, sums, [](Floats a, Floats b) { return hn::Add(a, b); });
}

// Up to kRowGroup rows of floats.
struct RowGroup {
  const float* first;
  ptrdiff_t stride;
  int rows;
  int width;

  const float* row(int index) const { return first + index * stride; }
};

// A whole vector's place in a row.
struct Whole {
  int index;

  HWY_INLINE Floats Load(const float* row) const { return hn::LoadU(kFloats, row + index); }
  HWY_INLINE void Store(Floats v, float* row) const { hn::StoreU(v, kFloats, row + index); }
  template <typename Bytes>
  HWY_INLINE void StoreBytes(Bytes v, uint8_t* row) const {
    hn::StoreU(v, hn::DFromV<Bytes>(), row + index);
  }
  // `v`, with `other` in the lanes that are past the row's end.
  HWY_INLINE static Floats Or(Floats v, Floats /*other*/) { return v; }
};

// The place of a row's last few values. Lanes past the end load as zero.
struct Tail {
  int index;
  int count;

#if HWY_TARGET == HWY_AVX3
  HWY_INLINE Floats Load(const float* row) const {
    return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, row + index);
  }
  HWY_INLINE void Store(Floats v, float* row) const {
    hn::BlendedStore(v, hn::FirstN(kFloats, count), kFloats, row + index);
  }
#else
  Floats Load(const float* row) const {
    float lanes[kLanes] = {};
    std::memcpy(lanes, row + index, count * sizeof(float));
    return hn::LoadU(kFloats, lanes);
  }
  void Store(Floats v, float* row) const {
    float lanes[kLanes];
    hn::StoreU(v, kFloats, lanes);
    std::memcpy(row + index, lanes, count * sizeof(float));
  }
#endif
  template <typename Bytes>
  HWY_INLINE void StoreBytes(Bytes v, uint8_t* row) const {
    uint8_t lanes[kLanes];
    hn::StoreU(v, hn::DFromV<Bytes>(), lanes);
    std::memcpy(row + index, lanes, count);
  }
  HWY_INLINE Floats Or(Floats v, Floats other) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), v, other);
  }
};

// Calls `body(place)` for each vector of a row of `count` values, so that the tail goes through
// the same arithmetic as the rest.
template <typename Body>
HWY_INLINE void ForEachVector(int count, Body body) {
  int index = 0;
  for (; index + kLanes <= count; index += kLanes) body(Whole{index});
  if (index < count) body(Tail{index, count - index});
}

// Calls `body.template operator()<count>()` for a count from 1 to kMost.
template <int kMost, typename Body>
HWY_INLINE void WithCount(int count, const Body& body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return WithCount<kMost - 1>(count, body);
  }
  body.template operator()<kMost>();
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
