// Ops that need a statistic of each row. A block takes one row, and its size depends only on the
// row's width, so sums are taken in the same order in every batch.
#include "engine/backend/cuda/arithmetic.h"

namespace tessera::gpu {
namespace {

// Rounding reads a row twice. It keeps this many channels in shared memory, and recomputes others.
constexpr int kKeptChannels = 64 * kWarpChannels;

Shape RowShape(int rows, int channels, int groups = 1) {
  const int warps = std::min(DivideUp(channels, 2 * kWarpChannels), kBlockThreads / kWarp);
  return {dim3(rows, groups), dim3(warps * kWarp), kReduceBytes};
}

Shape RoundingShape(int rows, int channels) {
  Shape shape = RowShape(rows, channels);
  shape.shared_bytes += std::min(RoundUp(channels, kWarpChannels), kKeptChannels) * sizeof(float);
  return shape;
}

// Calls visit(channel) for this thread's quads. Whole warps make each call, so `channel` may be
// past the end.
template <typename Visit>
__device__ __forceinline__ void ForEachQuad(int channels, Visit visit) {
  for (int first = Warp() * kWarpChannels; first < channels; first += 4 * Threads()) {
    visit(first + 4 * Lane());
  }
}

template <typename Term, typename Combine>
__device__ __forceinline__ float ReduceRow(const float* x, int channels, float identity, Term term,
                                           Combine combine) {
  float total = identity;
  ForEachQuad(channels, [&](int c) {
    const Quad quad = LoadQuad(x, c, channels);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (c + i < channels) total = combine(total, term(quad[i]));
    }
  });
  return ReduceBlock(total, combine);
}

__device__ __forceinline__ Moments RowMoments(const NormWeights& norm, const float* x,
                                              int channels) {
  const auto count = static_cast<float>(channels);
  const auto itself = [](float value) { return value; };
  const float mean = norm.centered ? ReduceRow(x, channels, 0, itself, Sum()) / count : 0;
  const auto square = [&](float value) { return (value - mean) * (value - mean); };
  return MakeMoments(mean, ReduceRow(x, channels, 0, square, Sum()) / count, norm.epsilon);
}

__device__ __forceinline__ Quad NormalizeQuad(const NormWeights& norm, const Moments& moments,
                                              const float* x, int channel, int end) {
  Quad quad = LoadQuad(x, channel, end);
  const Quad gain = LoadQuad(norm.gain, channel, end);
  const Quad bias = norm.bias == nullptr ? Quad{} : LoadQuad(norm.bias, channel, end);
#pragma unroll
  for (int i = 0; i < 4; ++i) quad[i] = moments.Normalize(quad[i], gain[i], bias[i]);
  return quad;
}

// Rotates and rounds the block's row, whose values come from quad_at(channel).
template <typename Source>
__device__ __forceinline__ void RoundRow(const Rotation& rotation, int channels, const Bytes& out,
                                         Source quad_at) {
  const auto rotated = [&](int c) {
    Quad quad = quad_at(c);
#pragma unroll
    for (int i = 0; i < 4; ++i) quad[i] = c + i < channels ? quad[i] : 0;
    return RotateQuad(quad, c, rotation);
  };
  auto* kept = Shared<float>(kReduceBytes);  // A thread reads only what it wrote.
  float largest = 0;
  ForEachQuad(channels, [&](int c) {
    const Quad quad = rotated(c);
    largest = LargestMagnitude(largest, quad);
    if (c < kKeptChannels) ptx::StoreVector(kept + c, quad);
  });
  const Rounding rounding(ReduceBlock(largest, LargerMagnitude()));
  ForEachQuad(channels, [&](int c) {
    const Quad quad = c < kKeptChannels ? ptx::LoadVector<Quad>(kept + c) : rotated(c);
    if (c < out.stride) ptx::StoreVector(out.row(blockIdx.x) + c, rounding.Pack(quad));
  });
  if (Thread() == 0) out.scales[blockIdx.x] = rounding.scale();
}

__global__ void NormKernel(NormWeights norm, Floats x, Floats out) {
  const int width = x.channels / norm.groups;
  const int first = static_cast<int>(blockIdx.y) * width;
  const float* row = x.row(blockIdx.x);
  const Moments moments = RowMoments(norm, row + first, width);
  ForEachQuad(width, [&](int c) {
    StoreQuad(out.row(blockIdx.x), first + c, first + width,
              NormalizeQuad(norm, moments, row, first + c, first + width));
  });
}

__global__ void SoftmaxKernel(Floats x, Floats out) {
  const float* row = x.row(blockIdx.x);
  const auto itself = [](float value) { return value; };
  const float largest = ReduceRow(row, x.channels, -INFINITY, itself, Larger());
  const auto weight = [&](float value) { return expf(value - largest); };
  const float sum = ReduceRow(row, x.channels, 0, weight, Sum());
  ForEachQuad(x.channels, [&](int c) {
    Quad quad = LoadQuad(row, c, x.channels);
#pragma unroll
    for (int i = 0; i < 4; ++i) quad[i] = weight(quad[i]) / sum;
    StoreQuad(out.row(blockIdx.x), c, x.channels, quad);
  });
}

__global__ void RoundKernel(Rotation rotation, Floats x, Bytes out) {
  RoundRow(rotation, x.channels, out,
           [&](int c) { return LoadQuad(x.row(blockIdx.x), c, x.channels); });
}

__global__ void RoundNormKernel(NormWeights norm, Rotation rotation, Floats x, Bytes out) {
  const float* row = x.row(blockIdx.x);
  const Moments moments = RowMoments(norm, row, x.channels);
  RoundRow(rotation, x.channels, out,
           [&](int c) { return NormalizeQuad(norm, moments, row, c, x.channels); });
}

__global__ void RoundBinaryKernel(BinaryOp op, Rotation rotation, Floats a, Floats b, Bytes out) {
  RoundRow(rotation, a.channels, out, [&](int c) {
    Quad quad = LoadQuad(a.row(blockIdx.x), c, a.channels);
    const Quad other = LoadQuad(b.row(blockIdx.x), c, a.channels);
#pragma unroll
    for (int i = 0; i < 4; ++i) quad[i] = ApplyBinary(op, quad[i], other[i]);
    return quad;
  });
}

}  // namespace

void NormRows(Stream& stream, NormWeights norm, Floats x, Floats out) {
  Launch(stream, "NormRows", NormKernel, RowShape(x.rows, x.channels / norm.groups, norm.groups),
         norm, x, out);
}

void SoftmaxRows(Stream& stream, Floats x, Floats out) {
  Launch(stream, "SoftmaxRows", SoftmaxKernel, RowShape(x.rows, x.channels), x, out);
}

void RoundRows(Stream& stream, Rotation rotation, Floats x, Bytes out) {
  Launch(stream, "RoundRows", RoundKernel, RoundingShape(x.rows, x.channels), rotation, x, out);
}

void RoundNormRows(Stream& stream, NormWeights norm, Rotation rotation, Floats x, Bytes out) {
  if (norm.groups == 1) {
    Launch(stream, "RoundNormRows", RoundNormKernel, RoundingShape(x.rows, x.channels), norm,
           rotation, x, out);
    return;
  }
  // Groups and rotation blocks need not line up, so these go through memory.
  Floats normalized = x;
  normalized.stride = x.channels;
  normalized.data = reinterpret_cast<float*>(stream.Scratch(sizeof(float) * x.rows * x.channels));
  NormRows(stream, norm, x, normalized);
  RoundRows(stream, rotation, normalized, out);
}

void RoundBinary(Stream& stream, BinaryOp op, Rotation rotation, Floats a, Floats b, Bytes out) {
  Launch(stream, "RoundBinary", RoundBinaryKernel, RoundingShape(a.rows, a.channels), op, rotation,
         a, b, out);
}

}  // namespace tessera::gpu
