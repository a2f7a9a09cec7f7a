// Appends keys and values to a cache. A warp takes one head of one row.
#include "engine/backend/cuda/arithmetic.h"
#include "engine/backend/cuda/kv_pages.h"

namespace tessera::gpu {
namespace {

constexpr int kWarps = 4;
constexpr int kQuadsPerLane = kMaxHeadDim / kWarpChannels;

__global__ void KvWriteKernel(Floats keys, Floats values, PagedCache cache) {
  const CacheSlot& slot = cache.slot;
  const auto row = static_cast<int>(blockIdx.x);
  const int part = static_cast<int>(blockIdx.y) * kWarps + Warp();
  if (part >= 2 * slot.heads) return;
  const int item = ItemOf(keys.layout, row);
  const Item placed = keys.layout.items[item];
  const CachedItem cached = cache.items[item];
  const int position = cached.length - placed.extent.rows() + (row - placed.first);
  const CachedRow to = FindCachedRow(cache, cached.first_page, position, part);
  const float* from =
      (part < slot.heads ? keys.row(row) : values.row(row)) + part % slot.heads * slot.head_dim;

  Quad quads[kQuadsPerLane] = {};
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kQuadsPerLane; ++i) {
    if (i * kWarpChannels >= slot.head_dim) continue;
    const int c = i * kWarpChannels + 4 * Lane();
    quads[i] = RotateQuad(LoadQuad(from, c, slot.head_dim), c, cache.rotation);
    largest = LargestMagnitude(largest, quads[i]);
  }
  const bool rounded = slot.type == ElementType::kInt8;
  const Rounding rounding(rounded ? ReduceLanes(largest, LargerMagnitude()) : 0);
#pragma unroll
  for (int i = 0; i < kQuadsPerLane; ++i) {
    const int c = i * kWarpChannels + 4 * Lane();
    if (c >= RoundUp(slot.head_dim, kChannelMultiple)) continue;
    if (rounded) {
      ptx::StoreVector(to.data + c, rounding.Pack(quads[i]));
    } else {
      ptx::StoreVector(to.data + c * sizeof(float), quads[i]);
    }
  }
  if (rounded && Lane() == 0) *to.scale = rounding.scale();
}

}  // namespace

void KvWrite(Stream& stream, Floats keys, Floats values, PagedCache cache) {
  Launch(stream, "KvWrite", KvWriteKernel,
         {dim3(keys.rows, DivideUp(2 * cache.slot.heads, kWarps)), dim3(kWarps * kWarp)}, keys,
         values, cache);
}

}  // namespace tessera::gpu
