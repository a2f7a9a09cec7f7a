// Convolutions and linear ops in int8, as one implicit GEMM on tensor cores with its epilogue
// fused. Integer sums are exact, so both tile sizes and cuBLASLt give the same bits.
#include "engine/backend/cuda/arithmetic.h"
#include "engine/backend/cuda/windows.h"

namespace tessera::gpu {
namespace {

constexpr int kStages = 3;
constexpr int kStageDepth = 64;  // Bytes along k.
constexpr int kCopyBytes = 16;   // Never spans two taps, since rows are padded to it.
constexpr int kCopiesPerRow = kStageDepth / kCopyBytes;
constexpr int kPitch = kStageDepth + 16;  // An odd multiple of 16 avoids bank conflicts.
constexpr int kSumPitch = kWarp + 8;      // Of the 16 rows of sums that a warp finishes at once.
static_assert(kChannelMultiple % kCopyBytes == 0);

// A block computes kTile x kTile sums. A warp takes half of the rows, and 32 columns.
template <int kTile>
struct Tiling {
  static constexpr int kThreads = 2 * kTile;
  static constexpr int kRowFragments = kTile / 2 / 16;
  static constexpr int kStageBytes = 2 * kTile * kPitch;  // Inputs, then weights.
  static constexpr int kScalesOffset = kStages * kStageBytes;
  static constexpr int kSharedBytes = kScalesOffset + kTile * sizeof(float);
};

struct SumPair {
  alignas(8) int32_t first;
  int32_t second;
};

__device__ __forceinline__ float Dequantized(int32_t sum, float row_scale, float weight_scale,
                                             float bias) {
  return fmaf(static_cast<float>(sum), row_scale * weight_scale, bias);
}

// Finishes 16 rows by 32 columns. They pass through shared memory, which gives each lane a column.
__device__ __forceinline__ void FinishFragments(const int32_t (&sums)[4][4],
                                                const float* row_scales, int first_row,
                                                int first_column, const Epilogue& epilogue) {
  int32_t* staged = Shared<int32_t>() + Warp() * 16 * kSumPitch;
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    int32_t* to = staged + Lane() / 4 * kSumPitch + 8 * n + Lane() % 4 * 2;
    ptx::StoreVector(to, SumPair{sums[n][0], sums[n][1]});
    ptx::StoreVector(to + 8 * kSumPitch, SumPair{sums[n][2], sums[n][3]});
  }
  __syncwarp();
#pragma unroll 1
  for (int row = 0; row < 16; row += 4) {
    FinishColumn<4>(epilogue, first_row + row, first_column + Lane(),
                    [&](int i, float weight_scale, float bias) {
                      return Dequantized(staged[(row + i) * kSumPitch + Lane()],
                                         row_scales[row + i], weight_scale, bias);
                    });
  }
  __syncwarp();
}

// Adds 32 steps along k to a warp's sums.
template <bool kUnsigned, int kRowFragments>
__device__ __forceinline__ void Accumulate(int32_t (&sums)[kRowFragments][4][4],
                                           const std::byte* inputs, const std::byte* weights,
                                           int rows) {
  uint32_t b[2][4];
  LoadColumnFragments(b[0], weights, kPitch);
  LoadColumnFragments(b[1], weights + 16 * kPitch, kPitch);
#pragma unroll
  for (int m = 0; m < kRowFragments; ++m) {
    if (16 * m >= rows) continue;
    uint32_t a[4];
    LoadRowFragment(a, inputs + 16 * m * kPitch, kPitch);
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if constexpr (kUnsigned) {
        ptx::MmaUnsigned(sums[m][n], a, b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
      } else {
        ptx::MmaSigned(sums[m][n], a, b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
      }
    }
  }
}

template <int kTile, bool kUnsigned>
__global__ void __launch_bounds__(Tiling<kTile>::kThreads)
    MultiplyKernel(Bytes x, Window window, const int8_t* weight, Epilogue epilogue) {
  using T = Tiling<kTile>;
  const Floats& out = epilogue.out;
  const int column_tiles = DivideUp(out.channels, kTile);
  const int first_row = static_cast<int>(blockIdx.x) / column_tiles * kTile;
  const int first_column = static_cast<int>(blockIdx.x) % column_tiles * kTile;
  const int depth = window.taps() * x.stride;

  // In each stage, a thread copies 16 bytes of two neighbouring rows of each operand.
  const int copied_row = Thread() / kCopiesPerRow * 2;
  const int copied_byte = Thread() % kCopiesPerRow * kCopyBytes;
  auto* row_scales = Shared<float>(T::kScalesOffset);
  Placement placements[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const Placement placed = Place(window, x.layout, out, first_row + copied_row + i);
    if (copied_byte == 0) {
      row_scales[copied_row + i] = placed.height * placed.width == 0 ? 0 : x.scales[placed.first];
    }
    placements[i] = placed;
  }
  TapCursor cursor;
  cursor.Advance(copied_byte, window.size, x.stride);
  const auto start_copies = [&](int step) {
    if (step * kStageDepth < depth) {
      const int k = step * kStageDepth + copied_byte;
      auto* stage = Shared<std::byte>(step % kStages * T::kStageBytes);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        std::byte* to = stage + (copied_row + i) * kPitch + copied_byte;
        const int row = cursor.Row(window, placements[i]);
        ptx::CopyAsync(to, row >= 0 ? x.row(row) + cursor.channel : weight, row >= 0);
        const int64_t column = first_column + copied_row + i;
        const bool present = column < out.channels && k < depth;
        ptx::CopyAsync(to + kTile * kPitch, present ? weight + column * depth + k : weight,
                       present);
      }
      cursor.Advance(kStageDepth, window.size, x.stride);
    }
    ptx::CommitCopies();  // Even if empty, since waits count groups.
  };

  const int warp_row = Warp() % 2 * (kTile / 2);
  const int warp_column = Warp() / 2 * kWarp;
  const int warp_rows =
      first_column + warp_column < out.channels ? out.rows - first_row - warp_row : 0;
  int32_t sums[T::kRowFragments][4][4] = {};
  for (int step = 0; step < kStages - 1; ++step) start_copies(step);
  for (int step = 0; step * kStageDepth < depth; ++step) {
    ptx::WaitForCopies<kStages - 2>();
    __syncthreads();  // This stage has arrived, and the one before it is free.
    start_copies(step + kStages - 1);
    if (warp_rows <= 0) continue;
    const auto* stage = Shared<std::byte>(step % kStages * T::kStageBytes);
#pragma unroll
    for (int k = 0; k < kStageDepth; k += 32) {
      Accumulate<kUnsigned>(sums, stage + warp_row * kPitch + k,
                            stage + (kTile + warp_column) * kPitch + k, warp_rows);
    }
  }

  __syncthreads();  // The sums take the stages' place.
#pragma unroll
  for (int m = 0; m < T::kRowFragments; ++m) {
    if (16 * m >= warp_rows) continue;
    FinishFragments(sums[m], row_scales + warp_row + 16 * m, first_row + warp_row + 16 * m,
                    first_column + warp_column, epilogue);
  }
}

template <int kTile>
int Tiles(const Floats& out) {
  return DivideUp(out.rows, kTile) * DivideUp(out.channels, kTile);
}

template <int kTile>
void MultiplyTiles(Stream& stream, const Bytes& x, bool is_unsigned, const Window& window,
                   const int8_t* weight, const Epilogue& epilogue) {
  auto* kernel = MultiplyKernel<kTile, false>;
  if (is_unsigned) kernel = MultiplyKernel<kTile, true>;
  Launch(stream, "MultiplyInt8", kernel,
         {dim3(Tiles<kTile>(epilogue.out)), dim3(Tiling<kTile>::kThreads),
          Tiling<kTile>::kSharedBytes},
         x, window, weight, epilogue);
}

// A thread takes one column of four rows.
__global__ void DequantizeKernel(const int32_t* sums, int64_t sum_stride, const float* row_scales,
                                 Epilogue epilogue) {
  const int row = 4 * ThreadRow();
  const int column = static_cast<int>(blockIdx.y) * Threads() + Thread();
  FinishColumn<4>(epilogue, row, column, [&](int i, float weight_scale, float bias) {
    return Dequantized(sums[(row + i) * sum_stride + column], row_scales[row + i], weight_scale,
                       bias);
  });
}

}  // namespace

void MultiplyInt8(Stream& stream, Bytes x, bool is_unsigned, Window window, const int8_t* weight,
                  Epilogue epilogue) {
  const Floats& out = epilogue.out;
  if (out.rows > 64 && out.channels > 64 && Tiles<128>(out) >= stream.multiprocessors()) {
    MultiplyTiles<128>(stream, x, is_unsigned, window, weight, epilogue);
  } else {
    MultiplyTiles<64>(stream, x, is_unsigned, window, weight, epilogue);
  }
}

void Dequantize(Stream& stream, const int32_t* sums, int sum_stride, const float* row_scales,
                Epilogue epilogue) {
  Launch(stream, "Dequantize", DequantizeKernel,
         ValueShape(DivideUp(epilogue.out.rows, 4), 4 * epilogue.out.channels), sums, sum_stride,
         row_scales, epilogue);
}

}  // namespace tessera::gpu
