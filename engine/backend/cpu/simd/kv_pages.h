// How keys and values lie in a page. For each head come its keys, then its values, in the order
// that the products read them. With n = 1 for floats and 2 for integers:
//
//   keys    [PaddedDim / n][kPageTokens][n]
//   values  [kPageTokens / n][PaddedDim][n]
//
// Integer keys, and values, are followed by their kPageTokens scales. Attention without a cache
// copies its keys and values into the same form, as floats or as 16-bit integers.
#pragma once

#include "engine/backend/cpu/context.h"
#include "engine/backend/cpu/simd/vector.h"

namespace tessera::cpu::TESSERA_ISA {

// The largest magnitudes in 16 bits, chosen so that no sum of 256 products overflows.
inline constexpr int kQueryLevels = 4095;
inline constexpr int kKeyLevels = 2047;
inline constexpr int kWeightLevels = 16383;
inline constexpr int kValueLevels = 511;

constexpr int PaddedDim(int head_dim) { return RoundUp(head_dim, 16); }

// From the start of a head's keys, or values, to their scales.
template <typename T>
constexpr size_t ScalesOffset(int dim) {
  return sizeof(T) * kPageTokens * PaddedDim(dim);
}

// From the start of a page to a head's keys.
constexpr size_t KeysOffset(const CacheSlot& slot, int head) {
  return slot.offset_in_page() + slot.head_bytes() * 2 * head;
}

// Copy up to a page of one head's keys or values.
void PackKeys(const RowGroup& group, float* page);
void PackKeys(const RowGroup& group, int16_t* page);
void PackValues(const RowGroup& group, float* page);
void PackValues(const RowGroup& group, int16_t* page);

}  // namespace tessera::cpu::TESSERA_ISA
