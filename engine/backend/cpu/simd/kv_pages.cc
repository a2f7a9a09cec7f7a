#include "engine/backend/cpu/simd/kv_pages.h"

#include "engine/backend/cpu/simd/kernels.h"
#include "engine/backend/cpu/simd/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

template <typename T>
void PlaceKey(const T* key, int head_dim, T* column) {
  for (int c = 0; c < head_dim; ++c) column[c * kPageTokens] = key[c];
}

// Places four keys at once. `head_dim` is a multiple of four.
void PlaceFourKeys(const float* rows, ptrdiff_t stride, int head_dim, float* columns) {
  const hn::Full128<float> quad;
  for (int c = 0; c < head_dim; c += 4) {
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

// Writes one head of one token.
void WriteHead(const CacheSlot& slot, const float* key, const float* value, int token,
               std::byte* keys) {
  const int dim = slot.head_dim;
  std::byte* values = keys + slot.head_bytes();
  if (slot.type == ElementType::kFloat32) {
    PlaceKey(key, dim, reinterpret_cast<float*>(keys) + token);
    std::copy_n(value, dim, reinterpret_cast<float*>(values) + token * PaddedDim(dim));
    return;
  }
  const auto round = [&](const float* from, int8_t* to, std::byte* head) {
    alignas(64) float rotated[kMaxHeadDim];
    reinterpret_cast<float*>(head + ScalesOffset(dim))[token] =
        RoundRow(rotated, dim, RotateRow(from, rotated, dim), to);
  };
  int8_t rounded_key[kMaxHeadDim];
  round(key, rounded_key, keys);
  PlaceKey(rounded_key, dim, reinterpret_cast<int8_t*>(keys) + token);
  round(value, reinterpret_cast<int8_t*>(values) + token * PaddedDim(dim), values);
}

}  // namespace

void PackKeys(const float* rows, ptrdiff_t stride, int count, int head_dim, float* page) {
  // Lanes past the end are masked later, but a stray denormal there would slow the products.
  if (count < kPageTokens) std::fill_n(page, head_dim * kPageTokens, 0.0F);
  int token = 0;
  for (; token + 4 <= count && head_dim % 4 == 0; token += 4) {
    PlaceFourKeys(rows + token * stride, stride, head_dim, page + token);
  }
  for (; token < count; ++token) PlaceKey(rows + token * stride, head_dim, page + token);
}

void PackValues(const float* rows, ptrdiff_t stride, int count, int head_dim, float* page) {
  for (int token = 0; token < count; ++token, rows += stride, page += PaddedDim(head_dim)) {
    ForEachVector(head_dim, [=](auto at) { Store(at.Load(rows), page + at.index); });
  }
}

PreparedKernel Prepare(Context& context, const KvWriteOp& op) {
  return MakeKernel([&context, slot = op.slot](const KernelArguments& arguments) {
    const TensorView& keys = arguments.inputs[0];
    const TensorView& values = arguments.inputs[1];
    const CacheView& cache = arguments.caches[slot.cache];
    context.ForRows(keys.rows(), 16 * keys.channels, [&](int begin, int end, Scratch&) {
      for (RowCursor at(keys.layout, begin); at.row < end; at.Advance()) {
        const CacheItem& item = cache.items[at.item];
        const int position = item.length - at.extent().rows() + at.row_in_item();
        std::byte* page =
            cache.pool + cache.pages[item.first_page + position / kPageTokens] * kPageAlignment;
        for (int head = 0; head < slot.heads; ++head) {
          WriteHead(slot, keys.row<float>(at.row) + head * slot.head_dim,
                    values.row<float>(at.row) + head * slot.head_dim, position % kPageTokens,
                    page + KeysOffset(slot, head));
        }
      }
    });
  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
