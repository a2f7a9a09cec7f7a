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

// Writes one head of one token.
void WriteHead(const CacheSlot& slot, const float* key, const float* value, int token,
               std::byte* head) {
  const int dim = slot.head_dim;
  if (slot.type == ElementType::kFloat32) {
    PlaceKey<1>(key, dim, token, reinterpret_cast<float*>(head));
    std::copy_n(value, dim,
                reinterpret_cast<float*>(head + slot.head_bytes()) + token * PaddedDim(dim));
    return;
  }
  alignas(64) float rotated[kMaxHeadDim];
  alignas(64) int8_t rounded[kMaxHeadDim] = {};
  auto* keys = reinterpret_cast<int8_t*>(head);
  int8_t* values = keys + slot.head_bytes();
  ScalesOf(keys, dim)[token] = RoundRow(rotated, dim, RotateRow(key, rotated, dim), rounded);
  PlaceKey<2>(rounded, dim, token, keys);
  ScalesOf(values, dim)[token] = RoundRow(rotated, dim, RotateRow(value, rotated, dim), rounded);
  PlaceValue(rounded, dim, token, values);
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

void PackKeys(const HeadRows& rows, float* page) {
  // Lanes past the end are masked later, but a stray denormal there would slow the products.
  if (rows.count < kPageTokens) std::fill_n(page, rows.dim * kPageTokens, 0.0F);
  int token = 0;
  for (; token + 4 <= rows.count && rows.dim % 4 == 0; token += 4) {
    PlaceFourKeys(rows.first + token * rows.stride, rows.stride, rows.dim, page + token);
  }
  for (; token < rows.count; ++token) {
    PlaceKey<1>(rows.first + token * rows.stride, rows.dim, token, page);
  }
}

void PackKeys(const HeadRows& rows, int16_t* page) {
  alignas(64) int16_t rounded[kPageTokens][kMaxHeadDim];
  for (int token = 0; token < rows.count; ++token) {
    const float* key = rows.first + token * rows.stride;
    const Rounder rounder(LargestMagnitude(key, rows.dim), kKeyLevels);
    rounder.Round(key, rows.dim, rounded[token]);
    ScalesOf(page, rows.dim)[token] = rounder.scale;
  }
  // Whatever fills the padding meets a zero in the query, or is masked.
  for (int token = 0; token < rows.count; token += 4) {
    PlaceFourKeys(reinterpret_cast<const float*>(rounded[token]), kMaxHeadDim / 2,
                  PaddedDim(rows.dim) / 2, reinterpret_cast<float*>(page) + token);
  }
}

void PackValues(const HeadRows& rows, float* page) {
  for (int token = 0; token < rows.count; ++token, page += PaddedDim(rows.dim)) {
    const float* value = rows.first + token * rows.stride;
    ForEachVector(rows.dim, [=](auto at) { Store(at.Load(value), page + at.index); });
  }
}

void PackValues(const HeadRows& rows, int16_t* page) {
  for (int token = 0; token < rows.count; token += 2) {
    const float* even = rows.first + token * rows.stride;
    const float* odd = token + 1 < rows.count ? even + rows.stride : even;
    const Rounder first(LargestMagnitude(even, rows.dim), kValueLevels);
    const Rounder second(LargestMagnitude(odd, rows.dim), kValueLevels);
    auto* pairs = reinterpret_cast<int32_t*>(page + token * PaddedDim(rows.dim));
    ForEachVector(rows.dim, [=](auto at) {
      const Ints low = hn::And(first.LowBits(at.Load(even)), hn::Set(kInts, 0xFFFF));
      hn::StoreU(hn::Or(low, hn::ShiftLeft<16>(second.LowBits(at.Load(odd)))), kInts,
                 pairs + at.index);
    });
    ScalesOf(page, rows.dim)[token] = first.scale;
    ScalesOf(page, rows.dim)[token + 1] = second.scale;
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
        for (int head = 0; head < slot.heads; ++head) {
          WriteHead(slot, keys.row<float>(at.row) + head * slot.head_dim,
                    values.row<float>(at.row) + head * slot.head_dim, position % kPageTokens,
                    cache.pool + page * kPageAlignment + KeysOffset(slot, head));
        }
      }
    });
  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
