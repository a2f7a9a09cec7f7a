// How one layer's bytes of a KV page are arranged: the keys of each head, then the values of each
// head. Each of those is [kPageTokens, RoundUp(head_dim, 16)] elements, padded with zeros, and then
// in int8 a scale per token.
#pragma once

#include "engine/backend/cuda/threads.h"

namespace tessera::gpu {

// One head's key or value at one position.
struct CachedRow {
  std::byte* data;
  float* scale;  // In int8 only.
};

// `part` is a head for its keys, and slot.heads plus a head for its values.
__device__ __forceinline__ CachedRow FindCachedRow(const PagedCache& cache, int first_page,
                                                   int position, int part) {
  const CacheSlot& slot = cache.slot;
  const size_t row_bytes = RoundUp(slot.head_dim, kChannelMultiple) * SizeOf(slot.type);
  const size_t page = cache.pages[first_page + position / kPageTokens];
  std::byte* rows =
      cache.pool + page * kPageAlignment + slot.offset_in_page() + part * slot.head_bytes();
  const int token = position % kPageTokens;
  return {rows + token * row_bytes,
          reinterpret_cast<float*>(rows + kPageTokens * row_bytes) + token};
}

}  // namespace tessera::gpu
