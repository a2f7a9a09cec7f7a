// The int8 scheme, and its plain definition in scalar code. Back ends give the same bits.
//
// A linear op rounds each row of its weight as its input is rounded (rotated for kRotatedRows, and
// always signed), and computes
//   fma(float(integer sum), input scale * weight scale, bias) + residual.
#pragma once

#include <cstdint>
#include <span>

namespace tessera {

enum class Precision : uint8_t { kInt8, kFloat32 };

enum class Quantization : uint8_t {
  kNone,
  kRotatedRows,   // Rotated, then [-127, 127] with a scale per row.
  kSignedItems,   // [-127, 127] with a scale per item, for convolutions.
  kUnsignedItems  // [0, 255] with a scale per item, where the graph shows that x >= 0.
};

inline constexpr int kMaxRotationBlock = 128;
inline constexpr int kRotationSignPeriod = 1024;

// The largest power of two, up to kMaxRotationBlock, that divides `width`.
constexpr int RotationBlock(int width) {
  const int lowest_bit = width & -width;
  return lowest_bit < kMaxRotationBlock ? lowest_bit : kMaxRotationBlock;
}

// Fixed random factors of +1 and -1. Channel c takes number c % kRotationSignPeriod.
std::span<const float, kRotationSignPeriod> RotationSigns();

// 1 / sqrt(block).
float RotationNorm(int block);

// Multiplies by the signs and by RotationNorm(block), then applies the butterflies
// (a, b) -> (a + b, a - b) at distances 1, 2, 4, ... within each block. This is orthogonal.
void Rotate(std::span<float> row);
// The inverse: butterflies first.
void Unrotate(std::span<float> row);

// With m the largest magnitude, writes rint(x * (127 / m)) and returns the scale m / 127. If m is
// below kSmallestMagnitude, the values and the scale are 0. A NaN makes the scale NaN.
float RoundToInt8(std::span<const float> row, std::span<int8_t> out);

inline constexpr float kSmallestMagnitude = 1e-30F;

}  // namespace tessera
