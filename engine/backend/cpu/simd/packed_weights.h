#pragma once

#include <memory>
#include <vector>

#include "engine/backend/cpu/context.h"

namespace tessera::cpu::TESSERA_ISA {

// A linear op's constants. The weights are in panels of up to kTileColumns outputs, each of them
// [depth / step][outputs][step]. The arrays have one entry per output, padded to whole vectors.
struct PackedWeights {
  int outputs = 0;
  int depth = 0;                            // The inputs, padded with zero weights to a whole step.
  std::shared_ptr<const std::byte> panels;  // Also holds what the pointers below point to.
  std::vector<float> bias;
  const float* scales = nullptr;     // Only for int8.
  const int32_t* offsets = nullptr;  // Only for int8: what the input's zero point adds to each sum.
};

// In float32 if `input` is kNone, or else rounded to match it.
absl::StatusOr<PackedWeights> PackWeights(Context& context, const LinearOp& op, Quantization input);

}  // namespace tessera::cpu::TESSERA_ISA
