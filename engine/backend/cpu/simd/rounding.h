// Rotation and rounding to int8, with the same bits as engine/graph/quantization.h.
//
// An int8 value is stored densely, `channels` bytes a row, as unsigned bytes that count from a zero
// point, because that is what the dot-product instructions take.
#pragma once

#include <bit>

#include "engine/backend/cpu/context.h"
#include "engine/backend/cpu/simd/activations.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {

constexpr int ZeroPoint(Quantization quantization) {
  return quantization == Quantization::kUnsignedItems ? 0 : 128;
}

HWY_INLINE uint8_t* ByteRow(const TensorView& value, ptrdiff_t row) {
  return reinterpret_cast<uint8_t*>(value.data) + row * value.channels;
}

// `from` may be `to`. Returns the largest magnitude of the result, or NaN.
float RotateRow(const float* from, float* to, int count);
void UnrotateRow(float* row, int count);

// Magnitudes order like their bits, and as integers a NaN is the largest and so is never lost.
HWY_INLINE Ints KeepLarger(Ints largest, Floats v) {
  return hn::Max(largest, hn::BitCast(kInts, hn::Abs(v)));
}
HWY_INLINE float AsMagnitude(Ints largest) {
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, largest)));
}
HWY_INLINE Ints KeepLarger(Ints largest, const float* row, int count) {
  ForEachVector(count, [&](auto at) { largest = KeepLarger(largest, at.Load(row)); });
  return largest;
}
HWY_INLINE float LargestMagnitude(const float* row, int count) {
  return AsMagnitude(KeepLarger(hn::Zero(kInts), row, count));
}

// Raises each item's entry in `maxima` to the largest magnitude among these rows. Thread-safe.
void RaiseMaxima(const TensorView& x, int begin, int end, float* maxima);

// Maps magnitudes up to `largest` onto `levels` steps.
struct Rounder {
  Rounder(float largest, float levels, int zero_point = 0)
      : scale(largest < kSmallestMagnitude ? 0 : largest / levels),
        factor(largest < kSmallestMagnitude ? 0 : levels / largest),
        offset(kRoundingMagic + static_cast<float>(zero_point)) {}

  // Each lane's low 16 bits are the rounded value.
  HWY_INLINE Ints LowBits(Floats v) const {
    return hn::BitCast(kInts, hn::Add(hn::Mul(v, Splat(factor)), Splat(offset)));
  }
  template <typename Narrow>
  HWY_INLINE auto Narrowed(Floats v) const {
    const hn::ScalableTag<uint32_t> words;
    return hn::TruncateTo(hn::Rebind<Narrow, decltype(words)>(), hn::BitCast(words, LowBits(v)));
  }

  HWY_INLINE void Round(const float* row, int count, uint8_t* out) const {
    ForEachVector(count,
                  [=, *this](auto at) { at.StoreBytes(Narrowed<uint8_t>(at.Load(row)), out); });
  }
  // Pads the last vector with zeros.
  HWY_INLINE void Round(const float* row, int count, int16_t* out) const {
    ForEachVector(count, [=, *this](auto at) {
      auto halves = Narrowed<uint16_t>(at.Load(row));
      hn::StoreU(halves, hn::DFromV<decltype(halves)>(),
                 reinterpret_cast<uint16_t*>(out) + at.index);
    });
  }

  float scale;
  float factor;
  float offset;
};

// Rounds a row whose largest magnitude is known to signed bytes, and returns the scale.
float RoundRow(const float* row, int count, float largest, int8_t* out);

// Rotates and rounds `values` into a row of `out`. `work` has room for a row, and may be `values`.
void StoreRotated(const float* values, float* work, const TensorView& out, int row);

// Calls `compute(row, float* result)` for every row of `out`, and rounds the results if it is int8.
template <typename Compute>
void ProduceRows(Context& context, const TensorView& out, const Compute& compute) {
  const bool rounded = out.scales != nullptr;
  context.ForRows(out.rows(), out.channels * (rounded ? 3 : 1),
                  [&](int begin, int end, Scratch& scratch) {
                    auto* work = scratch.Get<float>(out.channels);
                    for (int row = begin; row < end; ++row) {
                      compute(row, rounded ? work : out.row<float>(row));
                      if (rounded) StoreRotated(work, work, out, row);
                    }
                  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
