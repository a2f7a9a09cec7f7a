// Attention over packed or paged keys, in the manner of FlashAttention-2 (Dao, 2023).
//
// A block takes one KV head of one item, and a tile of its (query, head in the group) pairs, so
// that grouped heads read their keys once. Key tiles start at fixed positions, and one that a row
// cannot see leaves it unchanged. A row's result therefore does not depend on what shares its tile.
#include "engine/backend/cuda/arithmetic.h"
#include "engine/backend/cuda/attention_products.h"
#include "engine/backend/cuda/kv_pages.h"

namespace tessera::gpu {
namespace {

// Loads that a thread starts before it uses any, so that their latencies overlap.
constexpr int kLoadsAtOnce = 4;
constexpr int kMostThreads = 128;
constexpr int kMostWarps = kMostThreads / kWarp;

// Byte offsets into shared memory. Queries come first.
struct SharedPlan {
  int key_pitch;  // Of the queries too.
  int value_pitch;
  int keys;
  int values;
  int scales;  // Of the keys, then of the values.
  int scratch;
  int bytes;
};

template <typename Products>
SharedPlan PlanShared(int head_dim, int value_channels, int warps) {
  // An odd multiple of 16 bytes avoids bank conflicts.
  const auto pitch = [](int channels) {
    return RoundUp(channels, kChannelMultiple) * Products::kElementBytes + 16;
  };
  SharedPlan plan{pitch(head_dim), pitch(value_channels)};
  plan.keys = warps * kWarpRows * plan.key_pitch;
  plan.values = plan.keys + Products::kKeys * plan.key_pitch;
  plan.scales = plan.values + Products::kKeys * plan.value_pitch;
  plan.scratch = plan.scales + 2 * Products::kKeys * sizeof(float);
  plan.bytes = plan.scratch + warps * Products::kWarpScratchBytes;
  return plan;
}

// An item's first block. Each item has one to spare, so that no table of tile counts is needed.
constexpr int64_t FirstBlock(int item, int first_row, int group, int tile_rows) {
  return static_cast<int64_t>(first_row) * group / tile_rows + item;
}

// The key positions that a query sees.
struct KeyRange {
  int begin;
  int end;
};

// What a block works on. Its rows are counted from the start of its tile.
struct Work {
  int group;           // Query heads per KV head.
  int rows;            // May be zero or negative in a spare block.
  int first_query;     // The row of `queries` that row 0 is in,
  int first_member;    // which head of the group row 0 is,
  int first_position;  // and where it is among the keys.
  int keys;
  int key_start;  // The item's first row of keys, or its first page.

  __device__ int Offset(int row) const { return (first_member + row) / group; }
  __device__ int Position(int row) const { return first_position + Offset(row); }
  __device__ int Head(int row) const {
    return static_cast<int>(blockIdx.y) * group + (first_member + row) % group;
  }
  __device__ float* HeadOf(const Floats& x, int row, int width) const {
    return x.row(first_query + Offset(row)) + Head(row) * width;
  }
  __device__ KeyRange Visible(const AttentionSettings& settings, int row) const {
    if (row >= rows) return {0, 0};
    if (!settings.causal) return {0, keys};
    const int end = Position(row) + 1;
    return {settings.window > 0 ? max(end - settings.window, 0) : 0, end};
  }
};

__device__ __forceinline__ Work FindWork(const AttentionSettings& settings, const Items& queries,
                                         const KeySource& source) {
  const int group = settings.heads / settings.kv_heads;
  const int tile_rows = Threads() / kWarp * kWarpRows;
  const auto first_block = [&](int item) {
    return FirstBlock(item, queries.items[item].first, group, tile_rows);
  };
  const int item = LastIndex(queries.count, [&](int i) { return first_block(i) <= blockIdx.x; });
  const Item placed = queries.items[item];
  const int64_t first_pair = (blockIdx.x - first_block(item)) * tile_rows;
  const int64_t pairs_left = static_cast<int64_t>(placed.extent.rows()) * group - first_pair;
  const auto query = static_cast<int>(first_pair / group);

  Work work{group, pairs_left < tile_rows ? static_cast<int>(pairs_left) : tile_rows,
            placed.first + query, static_cast<int>(first_pair % group)};
  if (source.cache.items != nullptr) {
    work.keys = source.cache.items[item].length;
    work.key_start = source.cache.items[item].first_page;
  } else {
    work.keys = source.keys.layout.items[item].extent.rows();
    work.key_start = source.keys.layout.items[item].first;
  }
  work.first_position = work.keys - placed.extent.rows() + query;
  return work;
}

// A warp loads its own rows, and rotates them as the cached keys were.
template <typename Products>
__device__ __forceinline__ void LoadQueries(const Tile& tile, const Work& work, int head_dim,
                                            const Floats& queries, const Rotation& rotation) {
  for (int first = 0; first < head_dim; first += kWarpChannels) {
    const int c = first + 4 * Lane();
#pragma unroll 1
    for (int local = 0; local < kWarpRows; local += kLoadsAtOnce) {
      const int row = Warp() * kWarpRows + local;
      Quad quads[kLoadsAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        if (row + i >= work.rows) continue;
        quads[i] = LoadQuad(work.HeadOf(queries, row + i, head_dim), c, head_dim);
      }
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        if (row + i < work.rows) quads[i] = RotateQuad(quads[i], c, rotation);
        if (c < tile.channels) Products::Store(tile.row(local + i), c, quads[i]);
      }
    }
  }
}

// Some channels of one head's keys, or of its values.
struct HeadColumns {
  const float* packed;  // Used if there is no cache.
  int stride;
  int offset;  // Of the head in a packed row.
  int width;
  int part;  // See FindCachedRow.
  int first_channel;
};

template <typename Products>
__device__ __forceinline__ void WidenInt8(std::byte* to, int channel, const std::byte* from) {
  struct alignas(16) Words {
    uint32_t words[4];
  };
  const auto loaded = ptx::LoadVector<Words>(from);
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    Quad quad;
#pragma unroll
    for (int i = 0; i < 4; ++i) quad[i] = static_cast<int8_t>(loaded.words[word] >> (8 * i));
    Products::Store(to, channel + 4 * word, quad);
  }
}

// Four threads load each position. Those from `count` on become zeros, whatever their page holds.
template <typename Products>
__device__ __forceinline__ void LoadKeyTile(const Tile& tile, float* scales,
                                            const HeadColumns& head, const PagedCache& cache,
                                            const Work& work, int first_key, int count) {
  const int quarter = Thread() % 4;
  for (int key = Thread() / 4; key < Products::kKeys; key += Threads() / 4) {
    std::byte* to = tile.row(key);
    const float* floats = nullptr;
    if (key < count && cache.items == nullptr) {
      const int64_t row = work.key_start + first_key + key;
      floats = head.packed + row * head.stride + head.offset;
    } else if (key < count) {
      const CachedRow from = FindCachedRow(cache, work.key_start, first_key + key, head.part);
      if (cache.slot.type == ElementType::kInt8) {
        for (int c = 16 * quarter; c < tile.channels; c += 64) {
          WidenInt8<Products>(to, c, from.data + head.first_channel + c);
        }
        if (quarter == 0) scales[key] = *from.scale;
        continue;
      }
      floats = reinterpret_cast<const float*>(from.data);
    }
#pragma unroll 1
    for (int c = 4 * quarter; c < tile.channels; c += 16 * kLoadsAtOnce) {
      Quad quads[kLoadsAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        if (floats == nullptr || c + 16 * i >= tile.channels) continue;
        quads[i] = LoadQuad(floats, head.first_channel + c + 16 * i, head.width);
      }
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        if (c + 16 * i < tile.channels) Products::Store(to, c + 16 * i, quads[i]);
      }
    }
    if (quarter == 0) scales[key] = 1;
  }
}

// The softmax of a lane's two rows over some keys, not yet normalised. `sums` is arranged as the
// products' results are, and `weight` covers only the lane's own columns of the scores.
template <typename Products, int kFragments>
struct Partial {
  float largest[2] = {-INFINITY, -INFINITY};
  float weight[2] = {};
  float sums[kFragments][4] = {};

  // Exactly 1 if nothing changes, which includes having seen no key yet.
  static __device__ __forceinline__ float Factor(float from, float to) {
    return from == to ? 1 : Products::Exp(from - to);
  }

  __device__ __forceinline__ void RaiseTo(int row, float candidate) {
    const float raised = fmaxf(largest[row], candidate);
    const float factor = Factor(largest[row], raised);
    largest[row] = raised;
    weight[row] *= factor;
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) sums[i / 2][2 * row + i % 2] *= factor;
  }

  __device__ __forceinline__ void Fold(const Partial& run) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      RaiseTo(row, run.largest[row]);
      const float factor = Factor(run.largest[row], largest[row]);
      weight[row] = fmaf(run.weight[row], factor, weight[row]);
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i) {
        float& sum = sums[i / 2][2 * row + i % 2];
        sum = fmaf(run.sums[i / 2][2 * row + i % 2], factor, sum);
      }
    }
  }
};

// Row 0 or 1 of a lane, among the block's rows.
__device__ __forceinline__ int LaneRow(int row) {
  return Warp() * kWarpRows + Lane() / 4 + 8 * row;
}
// A lane's ith column of scores or sums.
__device__ __forceinline__ int LaneColumn(int i) { return i / 2 * 8 + Lane() % 4 * 2 + i % 2; }

// Turns one row of a tile's dot products into weights for its values, and counts them in `run`.
template <typename Products, int kFragments>
__device__ __forceinline__ void Weigh(float (&scores)[Products::kKeys / 8][4], int row,
                                      const AttentionSettings& settings, const Work& work,
                                      int first_key, const float* scales,
                                      Partial<Products, kFragments>& run) {
  constexpr int kColumns = Products::kKeys / 4;
  const auto score = [&](int i) -> float& { return scores[i / 2][2 * row + i % 2]; };
#pragma unroll
  for (int i = 0; i < kColumns; ++i) score(i) *= scales[LaneColumn(i)] * settings.scale;
  if (settings.soft_cap > 0) {
    const float inverse = 1 / settings.soft_cap;
#pragma unroll
    for (int i = 0; i < kColumns; ++i) score(i) = settings.soft_cap * tanhf(score(i) * inverse);
  }
  if (settings.relative_bias != nullptr) {
    const int reach = settings.bias_reach;
    const float* bias = settings.relative_bias + work.Head(LaneRow(row)) * (2 * reach + 1) + reach;
    const int distance = first_key - work.Position(LaneRow(row));
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      score(i) += bias[min(max(distance + LaneColumn(i), -reach), reach)];
    }
  }

  const KeyRange visible = work.Visible(settings, LaneRow(row));
  float largest = -INFINITY;
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    const int key = first_key + LaneColumn(i);
    if (key < visible.begin || key >= visible.end) score(i) = -INFINITY;
    largest = fmaxf(largest, score(i));
  }
  run.RaiseTo(row, ReduceLanes<4>(largest, Larger()));
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    const bool masked = score(i) == -INFINITY;
    const float weight = masked ? 0 : Products::Exp(score(i) - run.largest[row]);
    run.weight[row] += weight;
    score(i) = masked ? 0 : weight * scales[Products::kKeys + LaneColumn(i)];
  }
}

// Writes a warp's rows, and undoes the rotation of cached values.
template <typename Products, int kFragments>
__device__ __forceinline__ void WriteResults(const Partial<Products, kFragments>& total,
                                             const Work& work, int value_dim, int first_channel,
                                             const Rotation& rotation, const Floats& out) {
  const int end = min(value_dim, first_channel + 8 * kFragments);
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float weight = ReduceLanes<4>(total.weight[row], Sum());
    if (LaneRow(row) >= work.rows) continue;
    const float factor = weight == 0 ? 0 : 1 / weight;
    float* to = work.HeadOf(out, LaneRow(row), value_dim);
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) {
      const int c = first_channel + LaneColumn(i);
      if (c < end) to[c] = total.sums[i / 2][2 * row + i % 2] * factor;
    }
  }
  if (rotation.signs == nullptr) return;
  __syncwarp();
  const int c = first_channel + 4 * Lane();
  for (int row = Warp() * kWarpRows; row < min(work.rows, (Warp() + 1) * kWarpRows); ++row) {
    float* head = work.HeadOf(out, row, value_dim);
    StoreQuad(head, c, end, UnrotateQuad(LoadQuad(head, c, end), c, rotation));
  }
}

// The grid is (tiles, KV heads, runs of kValueChannels), which bounds the sums in registers.
template <typename Products, int kValueChannels>
__global__ void __launch_bounds__(kMostThreads, 1)
    AttentionKernel(AttentionSettings settings, Floats queries, KeySource source, Floats out,
                    SharedPlan plan) {
  constexpr int kKeys = Products::kKeys;
  static_assert(kAttentionRun % kKeys == 0 && kValueChannels <= kWarpChannels);
  const Work work = FindWork(settings, queries.layout, source);
  if (work.rows <= 0) return;
  const bool has_rows = Warp() * kWarpRows < work.rows;  // Other warps only help to load.
  const PagedCache& cache = source.cache;
  const auto kv_head = static_cast<int>(blockIdx.y);
  const int first_channel = static_cast<int>(blockIdx.z) * kValueChannels;
  const int key_channels = RoundUp(settings.head_dim, kChannelMultiple);
  const Tile query_tile{Shared<std::byte>(Warp() * kWarpRows * plan.key_pitch), plan.key_pitch,
                        key_channels};
  const Tile key_tile{Shared<std::byte>(plan.keys), plan.key_pitch, key_channels};
  const Tile value_tile{
      Shared<std::byte>(plan.values), plan.value_pitch,
      min(RoundUp(settings.value_dim - first_channel, kChannelMultiple), kValueChannels)};
  auto* scales = Shared<float>(plan.scales);
  auto* scratch = Shared<float>(plan.scratch + Warp() * Products::kWarpScratchBytes);
  const HeadColumns keys{source.keys.data,
                         source.keys.stride,
                         kv_head * settings.head_dim,
                         settings.head_dim,
                         kv_head,
                         0};
  const HeadColumns values{source.values.data,           source.values.stride,
                           kv_head * settings.value_dim, settings.value_dim,
                           settings.kv_heads + kv_head,  first_channel};

  if (has_rows) LoadQueries<Products>(query_tile, work, settings.head_dim, queries, cache.rotation);
  const int end = work.Visible(settings, work.rows - 1).end;
  int first_key = work.Visible(settings, 0).begin / kKeys * kKeys;
  Partial<Products, kValueChannels / 8> total;
  while (first_key < end) {
    Partial<Products, kValueChannels / 8> run;
    const int run_end = min(end, RoundUp(first_key + 1, kAttentionRun));
    for (; first_key < run_end; first_key += kKeys) {
      const int count = min(end - first_key, kKeys);
      __syncthreads();  // The previous tile has been used.
      LoadKeyTile<Products>(key_tile, scales, keys, cache, work, first_key, count);
      LoadKeyTile<Products>(value_tile, scales + kKeys, values, cache, work, first_key, count);
      __syncthreads();
      if (!has_rows) continue;
      float scores[kKeys / 8][4] = {};
      Products::Score(scores, query_tile, key_tile, count);
      Weigh(scores, 0, settings, work, first_key, scales, run);
      Weigh(scores, 1, settings, work, first_key, scales, run);
      Products::Mix(run.sums, scores, value_tile, count, scratch);
    }
    total.Fold(run);
  }
  if (has_rows) WriteResults(total, work, settings.value_dim, first_channel, cache.rotation, out);
}

template <typename Products>
void Attend(Stream& stream, const AttentionSettings& settings, const Floats& queries,
            const KeySource& source, const Floats& out) {
  const int value_channels = settings.value_dim <= 64 ? 64 : 128;
  auto* kernel = AttentionKernel<Products, 64>;
  if (value_channels == 128) kernel = AttentionKernel<Products, 128>;
  const auto plan_for = [&](int warps) {
    return PlanShared<Products>(settings.head_dim, std::min(settings.value_dim, value_channels),
                                warps);
  };
  const int warps = plan_for(kMostWarps).bytes <= kMostSharedBytes ? kMostWarps : kMostWarps / 2;
  const SharedPlan plan = plan_for(warps);
  const int64_t tiles = FirstBlock(queries.layout.count, queries.rows,
                                   settings.heads / settings.kv_heads, warps * kWarpRows);
  Launch(stream, "Attention", kernel,
         {dim3(tiles, settings.kv_heads, DivideUp(settings.value_dim, value_channels)),
          dim3(warps * kWarp), static_cast<size_t>(plan.bytes)},
         settings, queries, source, out, plan);
}

}  // namespace

void Attention(Stream& stream, AttentionSettings settings, Floats queries, KeySource source,
               Floats out) {
  if (settings.allow_half) {
    Attend<HalfProducts>(stream, settings, queries, source, out);
  } else {
    Attend<FloatProducts>(stream, settings, queries, source, out);
  }
}

}  // namespace tessera::gpu
