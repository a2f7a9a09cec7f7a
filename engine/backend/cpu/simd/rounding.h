// Rotation and rounding to int8, with the same bits as engine/graph/quantization.h.
//
// An int8 value is stored densely, `channels` bytes a row, as unsigned bytes that count from a zero
// point, because that is what the dot-product instructions take.
#pragma once

#include <array>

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

HWY_INLINE RowGroup GroupOf(const TensorView& x, int first_row, int rows) {
  return {x.row<float>(first_row), x.stride, rows, x.channels};
}

// Magnitudes order like their bits, and as integers a NaN is the largest and so is never lost.
HWY_INLINE Floats KeepLarger(Floats magnitudes, Floats v) {
  return hn::BitCast(kFloats,
                     hn::Max(hn::BitCast(kInts, magnitudes), hn::BitCast(kInts, hn::Abs(v))));
}
HWY_INLINE Floats KeepLarger(Floats magnitudes, const float* row, int count) {
  ForEachVector(count, [&](auto at) { magnitudes = KeepLarger(magnitudes, at.Load(row)); });
  return magnitudes;
}

// The largest magnitude of each row of a group, or NaN.
using Magnitudes = std::array<float, kRowGroup>;

Magnitudes LargestOfEach(Floats* magnitudes, int count);
Magnitudes LargestMagnitudes(const RowGroup& group);
// Writes dense rows to `to`, which may be the group itself if that is dense.
Magnitudes RotateRows(const RowGroup& group, float* to);
void UnrotateRow(float* row, int count);

// Thread-safe.
void RaiseMagnitude(float& shared, Floats magnitudes);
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
#if HWY_TARGET == HWY_AVX3  // One instruction, where Highway takes several.
    if constexpr (sizeof(Narrow) == 1) {
      return hn::Vec128<Narrow>{_mm512_maskz_cvtepi32_epi8(0xFFFF, LowBits(v).raw)};
    } else {
      return hn::Vec256<Narrow>{_mm512_maskz_cvtepi32_epi16(0xFFFF, LowBits(v).raw)};
    }
#else
    const hn::ScalableTag<uint32_t> words;
    return hn::TruncateTo(hn::Rebind<Narrow, decltype(words)>(), hn::BitCast(words, LowBits(v)));
#endif
  }

  HWY_INLINE void Round(const float* row, int count, uint8_t* out) const {
    ForEachVector(count,
                  [=, *this](auto at) { at.StoreBytes(Narrowed<uint8_t>(at.Load(row)), out); });
  }
  HWY_INLINE void Round(const float* row, int count, int8_t* out) const {
    Round(row, count, reinterpret_cast<uint8_t*>(out));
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

// Rotates and rounds a group into rows of `out`. `work` is as `to` in RotateRows.
void StoreRotated(const RowGroup& group, float* work, const TensorView& out, int first_row);

// Calls `visit(first row, rows, float* work)` for groups of rows that cover `out` and fit the
// first-level cache.
template <typename Visit>
void ForEachGroup(Context& context, const TensorView& out, const Visit& visit) {
  constexpr int kMostFloats = 2048;
  const int most_rows = std::clamp(kMostFloats / out.channels, 1, kRowGroup);
  context.ForRows(out.rows(), 2 * out.channels, [&](int begin, int end, Scratch& scratch) {
    auto* work = scratch.Get<float>(most_rows * out.channels);
    for (int row = begin; row < end; row += most_rows)
      visit(row, std::min(most_rows, end - row), work);
  });
}

// Has `compute(first row, rows, float* results)` fill `out`, and rounds the results if it is int8.
template <typename Compute>
void ProduceRows(Context& context, const TensorView& out, const Compute& compute) {
  ForEachGroup(context, out, [&](int first_row, int rows, float* work) {
    const bool rounded = out.scales != nullptr;
    compute(first_row, rows, rounded ? work : out.row<float>(first_row));
    if (rounded) StoreRotated({work, out.channels, rows, out.channels}, work, out, first_row);
  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
