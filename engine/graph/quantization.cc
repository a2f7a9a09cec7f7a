#include "engine/graph/quantization.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tessera {
namespace {

// SplitMix64 (Steele et al., 2014). Weights rounded under these signs are useless under others.
constexpr std::array<float, kRotationSignPeriod> MakeSigns() {
  std::array<float, kRotationSignPeriod> signs{};
  uint64_t state = 0;
  for (float& sign : signs) {
    uint64_t bits = state += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EB;
    sign = bits >> 63U == 0 ? 1.0F : -1.0F;
  }
  return signs;
}

alignas(64) constexpr std::array<float, kRotationSignPeriod> kSigns = MakeSigns();

void ApplySigns(std::span<float> row, int block) {
  const float norm = RotationNorm(block);
  for (size_t c = 0; c < row.size(); ++c) row[c] *= kSigns[c % kRotationSignPeriod] * norm;
}

void ApplyButterflies(std::span<float> row, int block) {
  for (int distance = 1; distance < block; distance *= 2) {
    for (size_t first = 0; first < row.size(); first += 2 * distance) {
      for (size_t c = first; c < first + distance; ++c) {
        const float a = row[c];
        const float b = row[c + distance];
        row[c] = a + b;
        row[c + distance] = a - b;
      }
    }
  }
}

}  // namespace

std::span<const float, kRotationSignPeriod> RotationSigns() { return kSigns; }

float RotationNorm(int block) { return static_cast<float>(1 / std::sqrt(block)); }

void Rotate(std::span<float> row) {
  const int block = RotationBlock(static_cast<int>(row.size()));
  ApplySigns(row, block);
  ApplyButterflies(row, block);
}

void Unrotate(std::span<float> row) {
  const int block = RotationBlock(static_cast<int>(row.size()));
  ApplyButterflies(row, block);
  ApplySigns(row, block);
}

float RoundToInt8(std::span<const float> row, std::span<int8_t> out) {
  float largest = 0;
  for (const float value : row) {
    if (std::isnan(value) || std::abs(value) > largest) largest = std::abs(value);
  }
  if (!std::isfinite(largest) || largest < kSmallestMagnitude) {
    std::ranges::fill(out, 0);
    return std::isfinite(largest) ? 0 : largest;
  }
  const float factor = 127 / largest;
  for (size_t c = 0; c < row.size(); ++c) out[c] = static_cast<int8_t>(std::rint(row[c] * factor));
  return largest / 127;
}

}  // namespace tessera
