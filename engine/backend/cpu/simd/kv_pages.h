// How keys and values lie in a page. For each head come its keys, then its values:
//
//   keys    [head_dim][kPageTokens], so that one vector holds a channel of many tokens
//   values  [kPageTokens][head_dim rounded up to 16]
//
// In int8, each of the two is followed by its kPageTokens scales. Attention without a cache copies
// its keys and values into the same form.
#pragma once

#include "engine/backend/cpu/context.h"

namespace tessera::cpu::TESSERA_ISA {

constexpr int PaddedDim(int head_dim) { return RoundUp(head_dim, 16); }

// From the start of a head's keys, or values, to their scales.
constexpr size_t ScalesOffset(int head_dim) { return size_t{kPageTokens} * PaddedDim(head_dim); }

// From the start of a page to a head's keys.
constexpr size_t KeysOffset(const CacheSlot& slot, int head) {
  return slot.offset_in_page() + slot.head_bytes() * 2 * head;
}

// Copies up to kPageTokens rows of float keys or values.
void PackKeys(const float* rows, ptrdiff_t stride, int count, int head_dim, float* page);
void PackValues(const float* rows, ptrdiff_t stride, int count, int head_dim, float* page);

}  // namespace tessera::cpu::TESSERA_ISA
