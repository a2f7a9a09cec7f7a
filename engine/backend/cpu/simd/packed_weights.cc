#include "engine/backend/cpu/simd/packed_weights.h"

#include "engine/backend/cpu/simd/dot_products.h"
#include "engine/backend/cpu/simd/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

template <typename Dot, typename Weight>
void PlaceRow(const Weight* row, int output, const PackedWeights& packed, std::byte* panels) {
  const int first = output / kTileColumns * kTileColumns;
  const int width = std::min(kTileColumns, RoundUp(packed.outputs, kLanes) - first);
  auto* to = reinterpret_cast<Weight*>(panels) + static_cast<size_t>(first) * packed.depth +
             (output - first) * Dot::kStep;
  for (const auto* end = row + packed.depth; row < end; row += Dot::kStep) {
    std::memcpy(to, row, Dot::kStep * sizeof *row);
    to += width * Dot::kStep;
  }
}

int32_t SumBytes(const int8_t* row, int count) {
  const hn::Rebind<int8_t, hn::ScalableTag<int32_t>> bytes;
  Ints sum = hn::Zero(kInts);
  for (int i = 0; i < count; i += kLanes) {
    sum = hn::Add(sum, hn::PromoteTo(kInts, hn::LoadU(bytes, row + i)));
  }
  return hn::GetLane(hn::SumOfLanes(kInts, sum));
}

// `scales` is followed by the offsets.
void FillPanels(Context& context, const LinearOp& op, Quantization input,
                const PackedWeights& packed, std::byte* panels, float* scales) {
  const bool rounded = input != Quantization::kNone;
  const int inputs = op.weight.columns();
  auto* offsets = rounded ? reinterpret_cast<int32_t*>(scales + packed.bias.size()) : nullptr;
  context.ForEach(DivideUp(packed.outputs, kTileColumns), [&](int panel, Scratch& scratch) {
    const int padded_inputs = RoundUp(inputs, kLanes);
    auto* row = scratch.Get<float>(2 * padded_inputs);
    auto* bytes = reinterpret_cast<int8_t*>(row + padded_inputs);
    std::fill_n(bytes, padded_inputs, 0);
    const int end = std::min(packed.outputs, (panel + 1) * kTileColumns);
    for (int output = panel * kTileColumns; output < end; ++output) {
      op.weight.ReadRow(output, std::span(row, inputs));
      if (!rounded) {
        PlaceRow<FloatDot>(row, output, packed, panels);
        continue;
      }
      const RowGroup group{row, inputs, 1, inputs};
      const bool rotated = input == Quantization::kRotatedRows;
      const Rounder rounder((rotated ? RotateRows(group, row) : LargestMagnitudes(group))[0], 127);
      rounder.Round(row, inputs, bytes);
      scales[output] = rounder.scale;
      offsets[output] = ZeroPoint(input) * SumBytes(bytes, inputs);
      PlaceRow<Int8Dot>(bytes, output, packed, panels);
    }
  });
}

}  // namespace

absl::StatusOr<PackedWeights> PackWeights(Context& context, const LinearOp& op,
                                          Quantization input) {
  const bool rounded = input != Quantization::kNone;
  const int inputs = op.weight.columns();
  const size_t padded_outputs = RoundUp(op.weight.rows(), kLanes);
  PackedWeights packed{.outputs = op.weight.rows(),
                       .depth = rounded ? RoundUp(inputs, Int8Dot::kStep) : inputs,
                       .bias = op.bias};
  packed.bias.resize(padded_outputs);
  const size_t panel_bytes =
      RoundUp(padded_outputs * packed.depth * (rounded ? 1 : sizeof(float)), 64);
  const size_t bytes =
      panel_bytes + (rounded ? padded_outputs * (sizeof(float) + sizeof(int32_t)) : 0);
  const auto fill = [&](std::byte* to) {
    FillPanels(context, op, input, packed, to, reinterpret_cast<float*>(to + panel_bytes));
  };
  TESSERA_ASSIGN_OR_RETURN(packed.panels, context.weights().Pack(bytes, Blob::Use::kWhole, fill));
  if (rounded) {
    packed.scales = reinterpret_cast<const float*>(packed.panels.get() + panel_bytes);
    packed.offsets = reinterpret_cast<const int32_t*>(packed.scales + padded_outputs);
  }
  return packed;
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
