// Attention for a few queries that share their keys. A query's result has the same bits whichever
// queries share its tile: every sum runs in order over absolute positions, and a hidden key adds 0.
#pragma once

#include <span>

#include "engine/backend/cpu/context.h"

namespace tessera::cpu::TESSERA_ISA {

// One head's keys and values, in the form of kv_pages.h.
struct HeadPages {
  enum class Type : uint8_t { kFloat32, kInt16, kRotatedInt8 };

  Type type;
  const std::byte* base;
  const int32_t* table;  // If null, pages follow each other `page_bytes` apart.
  size_t page_bytes;
  size_t values_offset;
  int length;

  const std::byte* Keys(int page) const {
    return base + (table != nullptr ? table[page] * kPageAlignment : page * page_bytes);
  }
  const std::byte* Values(int page) const { return Keys(page) + values_offset; }
};

struct Query {
  const float* values;
  float* result;
  int position;
  const float* bias;  // Its head's bias for distance 0, padded as by PadBias. Or null.
  int bias_reach;
};

// The op's relative bias with each head's row extended at both ends, so that a vector can be loaded
// at any clamped distance.
std::vector<float> PadBias(const AttentionOp& op);

// At most kTileRows queries, in order of position.
void Attend(const AttentionOp& op, const HeadPages& pages, std::span<const Query> queries);

}  // namespace tessera::cpu::TESSERA_ISA
