// How kernels are launched, how their threads find their work, and how they combine values.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/backend/cuda/kernels.h"
#include "engine/backend/cuda/ptx.h"

namespace tessera::gpu {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;
inline constexpr int kBlockThreads = 256;
// What a block may have on every supported GPU, and what it gets without asking.
inline constexpr size_t kMostSharedBytes = 99 * 1024;
inline constexpr size_t kDefaultSharedBytes = 48 * 1024;

// Only grid.x may pass 65,535, so whatever grows with a batch goes there.
struct Shape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
};

template <typename... Parameters, typename... Arguments>
void Launch(Stream& stream, const char* name, void (*kernel)(Parameters...), const Shape& shape,
            const Arguments&... arguments) {
  if (shape.shared_bytes > kDefaultSharedBytes) {
    stream.Check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes),
        name);
  }
  if (!stream.ok()) return;
  cudaLaunchConfig_t config{};
  config.gridDim = shape.grid;
  config.blockDim = shape.block;
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = stream.handle();
  stream.Check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

template <typename T>
__device__ __forceinline__ T* Shared(int byte_offset = 0) {
  return reinterpret_cast<T*>(ptx::SharedMemory() + byte_offset);
}

// For one-dimensional blocks.
__device__ __forceinline__ int Thread() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int Threads() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int Lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ __forceinline__ int Warp() { return static_cast<int>(threadIdx.x / kWarp); }

// The last index in [0, count) for which `reached` holds. It must hold for 0.
template <typename Predicate>
__device__ __forceinline__ int LastIndex(int count, Predicate reached) {
  int low = 0;
  while (count > 1) {
    const int half = count / 2;
    if (reached(low + half)) low += half;
    count -= half;
  }
  return low;
}

// The item that owns a row. An empty item shares its `first` with the next, so it is never chosen.
__device__ __forceinline__ int ItemOf(const Items& layout, int row) {
  return LastIndex(layout.count, [&](int item) { return layout.items[item].first <= row; });
}

// Kernels that treat each value alone: a thread takes four channels of one row, and neighbouring
// threads take neighbouring channels.
inline Shape ValueShape(int rows, int channels) {
  const int quads = DivideUp(channels, 4);
  const int across = std::min<int>(kBlockThreads, std::bit_ceil<unsigned>(quads));
  const int down = kBlockThreads / across;
  return {dim3(DivideUp(rows, down), DivideUp(quads, across)), dim3(across, down)};
}
inline Shape ValueShape(const Floats& out) { return ValueShape(out.rows, out.channels); }

// May be past the last row.
__device__ __forceinline__ int ThreadRow() {
  return static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y);
}

// Writes value_at(c) to this thread's channels of its row. All loads come before the first store.
template <typename Function>
__device__ __forceinline__ void WriteRow(const Floats& out, Function value_at) {
  const int first = static_cast<int>(blockIdx.y) * 4 * Threads() + Thread();
  float values[4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (first + i * Threads() < out.channels) values[i] = value_at(first + i * Threads());
  }
  float* to = out.row(ThreadRow());
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (first + i * Threads() < out.channels) to[first + i * Threads()] = values[i];
  }
}

// Four neighbouring channels.
struct alignas(16) Quad {
  float values[4];

  constexpr float& operator[](int i) { return values[i]; }
  constexpr float operator[](int i) const { return values[i]; }
};

__device__ __forceinline__ bool IsWholeQuad(const float* first, int remaining) {
  return remaining >= 4 && reinterpret_cast<uintptr_t>(first) % sizeof(Quad) == 0;
}

// Channels from `channels` on read as zero.
__device__ __forceinline__ Quad LoadQuad(const float* row, int channel, int channels) {
  if (IsWholeQuad(row + channel, channels - channel)) return ptx::LoadVector<Quad>(row + channel);
  Quad quad{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (channel + i < channels) quad[i] = row[channel + i];
  }
  return quad;
}

__device__ __forceinline__ void StoreQuad(float* row, int channel, int channels, Quad quad) {
  if (IsWholeQuad(row + channel, channels - channel)) {
    ptx::StoreVector(row + channel, quad);
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (channel + i < channels) row[channel + i] = quad[i];
  }
}

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};
struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};
// Compares bits, so that a NaN wins.
struct LargerMagnitude {
  __device__ float operator()(float a, float b) const {
    constexpr unsigned kMagnitude = 0x7FFFFFFF;
    return __uint_as_float(max(__float_as_uint(a) & kMagnitude, __float_as_uint(b) & kMagnitude));
  }
};

// Combines each run of kLanes lanes, and gives all of them the same result.
template <int kLanes = kWarp, typename Combine>
__device__ __forceinline__ float ReduceLanes(float value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// ReduceBlock uses this much at the start of shared memory.
inline constexpr int kReduceBytes = kBlockThreads / kWarp * sizeof(float);

template <typename Combine>
__device__ __forceinline__ float ReduceBlock(float value, Combine combine) {
  value = ReduceLanes(value, combine);
  if (Threads() == kWarp) return value;
  auto* partials = Shared<float>();
  __syncthreads();  // An earlier reduction may still be reading.
  if (Lane() == 0) partials[Warp()] = value;
  __syncthreads();
  value = partials[0];
  for (int warp = 1; warp < Threads() / kWarp; ++warp) value = combine(value, partials[warp]);
  return value;
}

// Loads the 16 rows by 32 bytes at `tile` as the A operand of an mma.
__device__ __forceinline__ void LoadRowFragment(uint32_t (&a)[4], const std::byte* tile,
                                                int pitch) {
  ptx::LoadMatrices(a, tile + Lane() % 16 * pitch + Lane() / 16 * 16);
}

// Loads the same as two B operands, one for rows 0-7 and one for rows 8-15.
__device__ __forceinline__ void LoadColumnFragments(uint32_t (&b)[4], const std::byte* tile,
                                                    int pitch) {
  ptx::LoadMatrices(b, tile + (Lane() % 8 + Lane() / 16 * 8) * pitch + Lane() / 8 % 2 * 16);
}

}  // namespace tessera::gpu
