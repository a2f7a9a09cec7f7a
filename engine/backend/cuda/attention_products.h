// The two matrix products of attention, for a warp's 16 query rows and one tile of keys in shared
// memory. Both forms keep their results as mma does: lane 4g + t holds columns 2t and 2t + 1 of
// rows g and g + 8 of each fragment of 8 columns.
#pragma once

#include "engine/backend/cuda/threads.h"

namespace tessera::gpu {

inline constexpr int kWarpRows = 16;

// Rows in shared memory, with `channels` a multiple of 16.
struct Tile {
  std::byte* data;
  int pitch;
  int channels;

  constexpr std::byte* row(int index) const { return data + index * pitch; }
};

// On tensor cores. bfloat16 has float32's range, so nothing overflows that float32 would hold, and
// it holds int8 values exactly.
struct HalfProducts {
  static constexpr int kKeys = 64;
  static constexpr int kElementBytes = 2;
  static constexpr int kWarpScratchBytes = 0;

  static __device__ __forceinline__ float Exp(float x) { return ptx::FastExp(x); }

  static __device__ __forceinline__ void Store(std::byte* row, int channel, Quad x) {
    struct alignas(8) Halves {
      uint32_t pairs[2];
    };
    ptx::StoreVector(row + channel * kElementBytes,
                     Halves{{ptx::PackBf16(x[0], x[1]), ptx::PackBf16(x[2], x[3])}});
  }

  // Both products may skip the keys from `count` on, which are masked.
  static __device__ __forceinline__ void Score(float (&scores)[kKeys / 8][4], const Tile& queries,
                                               const Tile& keys, int count) {
    for (int offset = 0; offset < keys.channels * kElementBytes; offset += 32) {
      uint32_t a[4];
      LoadRowFragment(a, queries.data + offset, queries.pitch);
#pragma unroll
      for (int n = 0; n < kKeys / 8; n += 2) {
        if (8 * n >= count) continue;
        uint32_t b[4];
        LoadColumnFragments(b, keys.row(8 * n) + offset, keys.pitch);
        ptx::MmaBf16(scores[n], a, b[0], b[1]);
        ptx::MmaBf16(scores[n + 1], a, b[2], b[3]);
      }
    }
  }

  template <int kFragments>
  static __device__ __forceinline__ void Mix(float (&sums)[kFragments][4],
                                             const float (&weights)[kKeys / 8][4],
                                             const Tile& values, int count, float* /*scratch*/) {
#pragma unroll
    for (int k = 0; k < kKeys / 8; k += 2) {
      if (8 * k >= count) continue;
      // Two neighbouring result fragments are arranged just as one A operand is.
      const uint32_t a[4] = {ptx::PackBf16(weights[k][0], weights[k][1]),
                             ptx::PackBf16(weights[k][2], weights[k][3]),
                             ptx::PackBf16(weights[k + 1][0], weights[k + 1][1]),
                             ptx::PackBf16(weights[k + 1][2], weights[k + 1][3])};
      const std::byte* row = values.row(8 * k + Lane() % 16) + Lane() / 16 * 16;
#pragma unroll
      for (int n = 0; n < kFragments; n += 2) {
        if (8 * n >= values.channels) continue;
        uint32_t b[4];
        ptx::LoadMatricesTransposed(b, row + 8 * n * kElementBytes);
        ptx::MmaBf16(sums[n], a, b[0], b[1]);
        ptx::MmaBf16(sums[n + 1], a, b[2], b[3]);
      }
    }
  }
};

// In plain float32, for ops that allow no rounding.
struct FloatProducts {
  static constexpr int kKeys = 32;
  static constexpr int kElementBytes = 4;
  static constexpr int kWeightPitch = kKeys + 4;
  static constexpr int kWarpScratchBytes = kWarpRows * kWeightPitch * sizeof(float);

  static __device__ __forceinline__ float Exp(float x) { return expf(x); }

  static __device__ __forceinline__ void Store(std::byte* row, int channel, Quad x) {
    ptx::StoreVector(row + channel * kElementBytes, x);
  }

  static __device__ __forceinline__ void Score(float (&scores)[kKeys / 8][4], const Tile& queries,
                                               const Tile& keys, int count) {
    for (int offset = 0; offset < keys.channels * kElementBytes; offset += sizeof(Quad)) {
      const auto upper = ptx::LoadVector<Quad>(queries.row(Lane() / 4) + offset);
      const auto lower = ptx::LoadVector<Quad>(queries.row(Lane() / 4 + 8) + offset);
#pragma unroll
      for (int column = 0; column < kKeys / 4; ++column) {
        const int n = column / 2;
        const int j = column % 2;
        if (8 * n >= count) continue;
        const auto key = ptx::LoadVector<Quad>(keys.row(8 * n + Lane() % 4 * 2 + j) + offset);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          scores[n][j] = fmaf(upper[i], key[i], scores[n][j]);
          scores[n][j + 2] = fmaf(lower[i], key[i], scores[n][j + 2]);
        }
      }
    }
  }

  template <int kFragments>
  static __device__ __forceinline__ void Mix(float (&sums)[kFragments][4],
                                             const float (&weights)[kKeys / 8][4],
                                             const Tile& values, int count, float* scratch) {
    struct alignas(8) Pair {
      float values[2];
    };
    // A lane needs its rows' weights for every key, and has a quarter of them.
    float* upper = scratch + Lane() / 4 * kWeightPitch;
    float* lower = upper + 8 * kWeightPitch;
    const int column = Lane() % 4 * 2;
#pragma unroll
    for (int n = 0; n < kKeys / 8; ++n) {
      ptx::StoreVector(upper + 8 * n + column, Pair{{weights[n][0], weights[n][1]}});
      ptx::StoreVector(lower + 8 * n + column, Pair{{weights[n][2], weights[n][3]}});
    }
    __syncwarp();
#pragma unroll 1
    for (int key = 0; key < count; ++key) {
      const float weight[2] = {upper[key], lower[key]};
#pragma unroll
      for (int n = 0; n < kFragments; ++n) {
        if (8 * n >= values.channels) continue;
        const auto pair = ptx::LoadVector<Pair>(values.row(key) + (8 * n + column) * kElementBytes);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          sums[n][i] = fmaf(weight[i / 2], pair.values[i % 2], sums[n][i]);
      }
    }
  }
};

}  // namespace tessera::gpu
