// Linear ops and convolutions in float32, as one implicit GEMM. Each sum is a single chain of fused
// multiply-adds in the order of k, wherever its row falls in a tile.
#include "engine/backend/cuda/arithmetic.h"
#include "engine/backend/cuda/windows.h"

namespace tessera::gpu {
namespace {

// A block of 16 x 16 threads computes 64 x 64 sums, taking 16 steps along k at a time.
constexpr int kSide = 16;
constexpr int kTile = 4 * kSide;
constexpr int kPitch = kTile + 4;
constexpr int kTileFloats = kSide * kPitch;
static_assert(kSide * kSide == kBlockThreads && kChannelMultiple % kSide == 0);

__global__ void __launch_bounds__(kBlockThreads)
    MultiplyKernel(Floats x, Window window, const float* weight, Epilogue epilogue) {
  const Floats& out = epilogue.out;
  const int column_tiles = DivideUp(out.channels, kTile);
  const int first_row = static_cast<int>(blockIdx.x) / column_tiles * kTile;
  const int first_column = static_cast<int>(blockIdx.x) % column_tiles * kTile;
  const int depth = RoundUp(window.taps() * x.channels, kChannelMultiple);
  // A thread loads one k of four rows of each operand. It then sums four rows by four columns.
  const int across = Thread() % kSide;
  const int down = Thread() / kSide * 4;

  Placement placements[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) placements[i] = Place(window, x.layout, out, first_row + down + i);
  TapCursor cursor;
  cursor.Advance(across, window.size, x.channels);
  Quad next_inputs{};
  Quad next_weights{};
  const auto fetch = [&](int k) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = cursor.Row(window, placements[i]);
      const int64_t column = first_column + down + i;
      next_inputs[i] = row < 0 ? 0 : x.row(row)[cursor.channel];
      next_weights[i] = column < out.channels ? weight[column * depth + k + across] : 0;
    }
    cursor.Advance(kSide, window.size, x.channels);
  };

  auto* inputs = Shared<float>();  // Both are [k][row].
  float* weights = inputs + kTileFloats;
  const bool has_sums = first_row + down < out.rows && first_column + 4 * across < out.channels;
  float sums[4][4] = {};
  fetch(0);
  for (int k = 0; k < depth; k += kSide) {
    ptx::StoreVector(inputs + across * kPitch + down, next_inputs);
    ptx::StoreVector(weights + across * kPitch + down, next_weights);
    __syncthreads();
    if (k + kSide < depth) fetch(k + kSide);
    if (has_sums) {
#pragma unroll
      for (int step = 0; step < kSide; ++step) {
        const auto a = ptx::LoadVector<Quad>(inputs + step * kPitch + down);
        const auto b = ptx::LoadVector<Quad>(weights + step * kPitch + 4 * across);
#pragma unroll
        for (int i = 0; i < 16; ++i)
          sums[i / 4][i % 4] = fmaf(a[i / 4], b[i % 4], sums[i / 4][i % 4]);
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int j = 0; j < 4; ++j) {
    FinishColumn<4>(epilogue, first_row + down, first_column + 4 * across + j,
                    [&](int i, float, float bias) { return sums[i][j] + bias; });
  }
}

}  // namespace

void MultiplyFloat(Stream& stream, Floats x, Window window, const float* weight,
                   Epilogue epilogue) {
  const int tiles = DivideUp(epilogue.out.rows, kTile) * DivideUp(epilogue.out.channels, kTile);
  Launch(stream, "MultiplyFloat", MultiplyKernel,
         {dim3(tiles), dim3(kBlockThreads), 2 * sizeof(float) * kTileFloats}, x, window, weight,
         epilogue);
}

}  // namespace tessera::gpu
