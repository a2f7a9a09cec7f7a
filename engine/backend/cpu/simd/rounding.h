// Rotation and rounding to int8, with the same bits as engine/graph/quantization.h.
//
// An int8 value is stored densely, `channels` bytes a row, as unsigned bytes that count from a zero
// point, because that is what the dot-product instructions take.
#pragma once

#include "engine/backend/cpu/context.h"
#include "engine/backend/cpu/simd/vector.h"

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

float LargestMagnitude(const float* row, int count);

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
