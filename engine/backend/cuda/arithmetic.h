// Arithmetic that several kernels share, so that fused and plain forms give the same bits.
#pragma once

#include "engine/backend/cuda/threads.h"
#include "engine/graph/quantization.h"

namespace tessera::gpu {

// Not inlined: unrolled loops would hold dozens of copies.
__device__ __noinline__ inline float ActivateSmooth(float x, Activation activation) {
  if (activation == Activation::kGelu)
    return 0.5F * x * (1 + erff(x * static_cast<float>(M_SQRT1_2)));
  if (activation == Activation::kTanh) return tanhf(x);
  // 0.5 * (1 + tanh(u)) is sigmoid(2u).
  const float gate =
      activation == Activation::kGeluTanh ? x * fmaf(x * x, 0.0713548163F, 1.5957691216F) : x;
  return (activation == Activation::kSigmoid ? 1 : x) / (1 + expf(-gate));
}

__device__ __forceinline__ float Activate(float x, Activation activation) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  return ActivateSmooth(x, activation);
}

__device__ __forceinline__ float ApplyBinary(const BinaryOp& op, float a, float b) {
  a = Activate(a, op.gate);
  return Activate(op.kind == BinaryOp::Kind::kAdd ? a + b : a * b, op.activation);
}

struct Moments {
  float mean;
  float inverse_deviation;

  __device__ float Normalize(float x, float gain, float bias) const {
    return fmaf((x - mean) * inverse_deviation, gain, bias);
  }
};

__device__ __forceinline__ Moments MakeMoments(float mean, float variance, float epsilon) {
  return {mean, 1 / sqrtf(variance + epsilon)};
}

// A warp rotates this many channels at once, a quad in each lane. All its lanes must take part.
inline constexpr int kWarpChannels = 4 * kWarp;
static_assert(kWarpChannels % kMaxRotationBlock == 0);

__device__ __forceinline__ Quad ApplySigns(Quad x, int channel, const Rotation& rotation) {
  const auto signs = ptx::LoadVector<Quad>(rotation.signs + channel % kRotationSignPeriod);
#pragma unroll
  for (int i = 0; i < 4; ++i) x[i] *= signs[i] * rotation.norm;
  return x;
}

__device__ __forceinline__ Quad ApplyButterflies(Quad x, int block) {
  if (block >= 2) x = {{x[0] + x[1], x[0] - x[1], x[2] + x[3], x[2] - x[3]}};
  if (block >= 4) x = {{x[0] + x[2], x[1] + x[3], x[0] - x[2], x[1] - x[3]}};
  for (int distance = 1; 4 * distance < block; distance *= 2) {
    const bool upper = (Lane() & distance) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float other = __shfl_xor_sync(kAllLanes, x[i], distance);
      x[i] = upper ? other - x[i] : x[i] + other;
    }
  }
  return x;
}

__device__ __forceinline__ Quad RotateQuad(Quad x, int channel, const Rotation& rotation) {
  if (rotation.signs == nullptr) return x;
  return ApplyButterflies(ApplySigns(x, channel, rotation), rotation.block);
}

__device__ __forceinline__ Quad UnrotateQuad(Quad x, int channel, const Rotation& rotation) {
  return ApplySigns(ApplyButterflies(x, rotation.block), channel, rotation);
}

__device__ __forceinline__ float LargestMagnitude(float so_far, Quad x) {
#pragma unroll
  for (int i = 0; i < 4; ++i) so_far = LargerMagnitude()(so_far, x[i]);
  return so_far;
}

// RoundToInt8 of quantization.h, for values whose largest magnitude is known.
class Rounding {
 public:
  __device__ explicit Rounding(float largest, float levels = 127) {
    if (largest < kSmallestMagnitude) return;
    scale_ = largest / levels;
    if (largest < INFINITY) factor_ = levels / largest;
  }

  __device__ float scale() const { return scale_; }

  __device__ uint32_t Pack(Quad x) const {
    uint32_t bytes = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bytes |= (static_cast<uint32_t>(__float2int_rn(x[i] * factor_)) & 0xFFU) << (8 * i);
    }
    return bytes;
  }

 private:
  float scale_ = 0;
  float factor_ = 0;
};

// Finishes and stores one column of the kRows rows from `first_row` on. `product(i, weight_scale,
// bias)` gives row i's dequantised sum plus the bias.
template <int kRows, typename Product>
__device__ __forceinline__ void FinishColumn(const Epilogue& epilogue, int first_row, int column,
                                             Product product) {
  const Floats& out = epilogue.out;
  const Floats& residual = epilogue.residual;
  if (column >= out.channels) return;
  const float weight_scale = epilogue.weight_scales == nullptr ? 1 : epilogue.weight_scales[column];
  const float bias = epilogue.bias == nullptr ? 0 : epilogue.bias[column];
  const int residual_column = residual.channels == 1 ? 0 : column;
  float values[kRows] = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (first_row + i >= out.rows) continue;
    values[i] = product(i, weight_scale, bias);
    if (residual.data != nullptr) values[i] += residual.row(first_row + i)[residual_column];
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (first_row + i >= out.rows) continue;
    out.row(first_row + i)[column] = Activate(values[i], epilogue.activation);
  }
}

}  // namespace tessera::gpu
