// Vectorised passes over one row of logits. A result depends on the values alone, not on where they
// lie in memory.
#pragma once

#include <span>
#include <vector>

namespace tessera {

// The values that BlockSumsAbove adds into one.
inline constexpr int kScanBlock = 512;

// NaN if any value is.
float Largest(std::span<const float> values);
// The first index from `from` on whose value is above `threshold`, or else the size. No value
// may be NaN.
int FindAbove(std::span<const float> values, int from, float threshold);
// The sum of exp(value - largest).
double SumOfExponentials(std::span<const float> values, float largest);

// These write to `storage`, which they grow as needed, and return the part that holds the result.

// (value - first) - second.
std::span<float> SubtractTwice(std::span<const float> values, float first, float second,
                               std::vector<float>& storage);
// exp((value - largest) * scale), or 0 for a value below `lowest`.
std::span<float> Exponentials(std::span<const float> values, float largest, float scale,
                              float lowest, std::vector<float>& storage);
// For each block, the sum of its values that are above `threshold`.
std::span<float> BlockSumsAbove(std::span<const float> values, float threshold,
                                std::vector<float>& storage);

}  // namespace tessera
