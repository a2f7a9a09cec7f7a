#include "engine/backend/cpu/simd/kv_pages.h"

#include "engine/backend/cpu/simd/kernels.h"
#include "engine/backend/cpu/simd/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

template <typename T>
float* ScalesOf(T* head, int dim) {
  return reinterpret_cast<float*>(reinterpret_cast<std::byte*>(head) + ScalesOffset<T>(dim));
}

// Places one key, kStep channels at a time.
template <int kStep, typename T>
void PlaceKey(const T* key, int dim, int token, T* page) {
  for (int c = 0; c < dim; c += kStep) {
    std::memcpy(page + c * kPageTokens + token * kStep, key + c, kStep * sizeof(T));
  }
}

// Places four keys of `words` 32-bit words each, a multiple of four.
void PlaceFourKeys(const float* rows, ptrdiff_t stride, int words, float* columns) {
  const hn::Full128<float> quad;
  for (int c = 0; c < words; c += 4) {
    const auto r0 = hn::LoadU(quad, rows + c);
    const auto r1 = hn::LoadU(quad, rows + stride + c);
    const auto r2 = hn::LoadU(quad, rows + 2 * stride + c);
    const auto r3 = hn::LoadU(quad, rows + 3 * stride + c);
    const auto even_low = hn::InterleaveLower(quad, r0, r2);
    const auto odd_low = hn::InterleaveLower(quad, r1, r3);
    const auto even_high = hn::InterleaveUpper(quad, r0, r2);
    const auto odd_high = hn::InterleaveUpper(quad, r1, r3);
    float* to = columns + c * kPageTokens;
    hn::StoreU(hn::InterleaveLower(quad, even_low, odd_low), quad, to);
    hn::StoreU(hn::InterleaveUpper(quad, even_low, odd_low), quad, to + kPageTokens);
    hn::StoreU(hn::InterleaveLower(quad, even_high, odd_high), quad, to + 2 * kPageTokens);
    hn::StoreU(hn::InterleaveUpper(quad, even_high, odd_high), quad, to + 3 * kPageTokens);
  }
}

// Writes a token's bytes between those of the other token of its pair.
void PlaceValue(const int8_t* value, int dim, int token, int8_t* page) {
  const hn::CappedTag<uint16_t, 16> halves;
  const hn::Rebind<uint8_t, decltype(halves)> bytes;
  auto* pairs = reinterpret_cast<uint16_t*>(page) + token / 2 * PaddedDim(dim);
  for (int c = 0; c < dim; c += static_cast<int>(hn::Lanes(halves))) {
    auto pair =
        hn::PromoteTo(halves, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(value) + c));
    if (token % 2 == 1) {
      pair = hn::Or(hn::ShiftLeft<8>(pair),
                    hn::And(hn::LoadU(halves, pairs + c), hn::Set(halves, 0xFF)));
    }
    hn::StoreU(pair, halves, pairs + c);
  }
}

// Writes one token's keys, or values, of some heads. `head` is where the first one's go.
void WriteHeads(const CacheSlot& slot, const RowGroup& heads, bool keys, int token,
                std::byte* head) {
  const int dim = heads.width;
  const size_t pitch = 2 * slot.head_bytes();
  if (slot.type == ElementType::kFloat32) {
    for (int h = 0; h < heads.rows; ++h) {
      auto* page = reinterpret_cast<float*>(head + h * pitch);
      if (keys) {
        PlaceKey<1>(heads.row(h), dim, token, page);
      } else {
        std::copy_n(heads.row(h), dim, page + token * PaddedDim(dim));
      }
    }
    return;
  }
  alignas(64) float rotated[kRowGroup * kMaxHeadDim];
  alignas(64) int8_t rounded[kMaxHeadDim] = {};
  const Magnitudes largest = RotateRows(heads, rotated);
  for (int h = 0; h < heads.rows; ++h) {
    auto* page = reinterpret_cast<int8_t*>(head + h * pitch);
    const Rounder rounder(largest[h], 127);
    rounder.Round(rotated + h * dim, dim, rounded);
    ScalesOf(page, dim)[token] = rounder.scale;
    (keys ? PlaceKey<2, int8_t> : PlaceValue)(rounded, dim, token, page);
  }
}

int PositionOf(const RowCursor& at, const CacheView& cache) {
  return cache.items[at.item].length - at.extent().rows() + at.row_in_item();
}

// The two tokens of a pair share their values' cache lines, and are written in order by one task.
int StartOfPair(const RowsView& layout, int row, const CacheView& cache) {
  if (row == layout.rows) return row;
  const RowCursor at(layout, row);
  return at.row_in_item() > 0 ? row - PositionOf(at, cache) % 2 : row;
}

}  // namespace

void PackKeys(const RowGroup& group, float* page) {
  // Lanes past the end are masked later, but a stray denormal there would slow the products.
  if (group.rows < kPageTokens) std::fill_n(page, group.width * kPageTokens, 0.0F);
  int token = 0;
  for (; token + 4 <= group.rows && group.width % 4 == 0; token += 4) {
    PlaceFourKeys(group.row(token), group.stride, group.width, page + token);
  }
  for (; token < group.rows; ++token) {
    PlaceKey<1>(group.row(token), group.width, token, page);
  }
}

void PackKeys(const RowGroup& group, int16_t* page) {
  alignas(64) int16_t rounded[kPageTokens][kMaxHeadDim];
  const Magnitudes largest = LargestMagnitudes(group);
  for (int token = 0; token < group.rows; ++token) {
    const float* key = group.row(token);
    const Rounder rounder(largest[token], kKeyLevels);
    rounder.Round(key, group.width, rounded[token]);
    ScalesOf(page, group.width)[token] = rounder.scale;
  }
  // Whatever fills the padding meets a zero in the query, or is masked.
  for (int token = 0; token < group.rows; token += 4) {
    PlaceFourKeys(reinterpret_cast<const float*>(rounded[token]), kMaxHeadDim / 2,
                  PaddedDim(group.width) / 2, reinterpret_cast<float*>(page) + token);
  }
}

void PackValues(const RowGroup& group, float* page) {
  for (int token = 0; token < group.rows; ++token, page += PaddedDim(group.width)) {
    const float* value = group.row(token);
    ForEachVector(group.width, [=](auto at) { Store(at.Load(value), page + at.index); });
  }
}

void PackValues(const RowGroup& group, int16_t* page) {
  const Magnitudes largest = LargestMagnitudes(group);
  for (int token = 0; token < group.rows; token += 2) {
    const float* even = group.row(token);
    const int partner = std::min(token + 1, group.rows - 1);
    const float* odd = group.row(partner);
    const Rounder first(largest[token], kValueLevels);
    const Rounder second(largest[partner], kValueLevels);
    auto* pairs = reinterpret_cast<int32_t*>(page + token * PaddedDim(group.width));
    ForEachVector(group.width, [=](auto at) {
      const Ints low = hn::And(first.LowBits(at.Load(even)), hn::Set(kInts, 0xFFFF));
      hn::StoreU(hn::Or(low, hn::ShiftLeft<16>(second.LowBits(at.Load(odd)))), kInts,
                 pairs + at.index);
    });
    ScalesOf(page, group.width)[token] = first.scale;
    ScalesOf(page, group.width)[token + 1] = second.scale;
  }
}

PreparedKernel Prepare(Context& context, const KvWriteOp& op) {
  return MakeKernel([&context, slot = op.slot](const KernelArguments& arguments) {
    const TensorView& keys = arguments.inputs[0];
    const TensorView& values = arguments.inputs[1];
    const CacheView& cache = arguments.caches[slot.cache];
    context.ForRows(keys.rows(), 16 * keys.channels, [&](int begin, int end, Scratch&) {
      end = StartOfPair(keys.layout, end, cache);
      for (RowCursor at(keys.layout, StartOfPair(keys.layout, begin, cache)); at.row < end;
           at.Advance()) {
        const int position = PositionOf(at, cache);
        const int32_t page = cache.pages[cache.items[at.item].first_page + position / kPageTokens];
        for (int head = 0; head < slot.heads; head += kRowGroup) {
          const auto heads = [&](const TensorView& x) {
            return RowGroup{x.row<float>(at.row) + head * slot.head_dim, slot.head_dim,
                            std::min(kRowGroup, slot.heads - head), slot.head_dim};
          };
          std::byte* to = cache.pool + page * kPageAlignment + KeysOffset(slot, head);
          WriteHeads(slot, heads(keys), /*keys=*/true, position % kPageTokens, to);
          WriteHeads(slot, heads(values), /*keys=*/false, position % kPageTokens,
                     to + slot.head_bytes());
        }
      }
    });
  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
