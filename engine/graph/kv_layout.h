// The sizes of KV pages. A page holds kPageTokens positions of every layer of one cache; how a
// layer's bytes are arranged is the back end's own business.
#pragma once

#include <cstddef>

#include "engine/base/numeric.h"
#include "engine/base/tensor.h"

namespace tessera {

inline constexpr int kPageTokens = 16;
// Pages start at multiples of this, and page tables count in it.
inline constexpr size_t kPageAlignment = 256;

inline constexpr int kSelfCache = 0;   // A decoder's own tokens.
inline constexpr int kCrossCache = 1;  // What an encoder wrote for its decoder.
inline constexpr int kCaches = 2;

// One layer of a cache. All layers of a cache have the same shape.
struct CacheSlot {
  int cache = kSelfCache;
  int layer = 0;
  int heads = 0;
  int head_dim = 0;
  // In int8, each head of each key and value is rotated and has its own float scale.
  ElementType type = ElementType::kFloat32;

  // The keys, or the values, of one head in one page, with their scales.
  constexpr size_t head_bytes() const {
    const size_t scale_bytes = type == ElementType::kInt8 ? sizeof(float) : 0;
    return kPageTokens * (RoundUp(head_dim, 16) * SizeOf(type) + scale_bytes);
  }
  constexpr size_t layer_bytes() const { return RoundUp(head_bytes() * 2 * heads, kPageAlignment); }
  constexpr size_t offset_in_page() const { return layer * layer_bytes(); }
};

}  // namespace tessera
