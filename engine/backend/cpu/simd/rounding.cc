#include "engine/backend/cpu/simd/rounding.h"

#include <bit>
#include <cmath>

#include "engine/backend/cpu/simd/activations.h"
#include "engine/backend/cpu/simd/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

// The lanes of `v`, each exchanged with the one kDistance away.
template <int kDistance>
HWY_INLINE Floats Partners(Floats v) {
  if constexpr (kDistance == 1) return hn::Shuffle2301(v);
  if constexpr (kDistance == 2) return hn::Shuffle1032(v);
  if constexpr (kDistance == 4 && kLanes == 16) return hn::SwapAdjacentBlocks(v);
  return hn::ConcatLowerUpper(kFloats, v, v);
}

// The butterflies at each distance from kDistance up that lies within a vector and a block.
template <int kBlock, int kDistance = 1>
HWY_INLINE Floats ButterfliesWithin(Floats v) {
  if constexpr (kDistance >= std::min(kBlock, kLanes)) {
    return v;
  } else {
    static constexpr auto kSigns = [] {
      std::array<float, kLanes> signs{};
      for (int i = 0; i < kLanes; ++i) signs[i] = (i & kDistance) == 0 ? 1 : -1;
      return signs;
    }();
    return ButterfliesWithin<kBlock, 2 * kDistance>(
        hn::MulAdd(v, Load(kSigns.data()), Partners<kDistance>(v)));
  }
}

// Hadamard blocks, with the signs before the butterflies or, for the inverse, after them.
template <int kBlock, bool kInverse>
float Transform(const float* from, float* to, int count) {
  static const float norm = RotationNorm(kBlock);
  const float* signs = RotationSigns().data();
  const auto signed_part = [&](Floats v, int index) {
    return hn::Mul(v, hn::Mul(Load(signs + index % kRotationSignPeriod), Splat(norm)));
  };
  Ints largest = hn::Zero(kInts);
  if constexpr (kBlock < kLanes) {
    ForEachVector(count, [&](auto at) {
      Floats v = ButterfliesWithin<kBlock>(kInverse ? at.Load(from)
                                                    : signed_part(at.Load(from), at.index));
      if (kInverse) v = signed_part(v, at.index);
      largest = KeepLarger(largest, v);
      at.Store(v, to);
    });
  } else {
    constexpr int kVectors = kBlock / kLanes;
    constexpr int kStages = std::countr_zero(unsigned{kVectors});
    for (int first = 0; first < count; first += kBlock) {
      Floats v[kVectors];
      TESSERA_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const int index = first + i * kLanes;
        v[i] = ButterfliesWithin<kBlock>(kInverse ? Load(from + index)
                                                  : signed_part(Load(from + index), index));
      }
      TESSERA_UNROLL
      for (int stage = 0; stage < kStages; ++stage) {
        TESSERA_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          const int partner = i ^ (1 << stage);
          if (partner < i) continue;
          const Floats sum = hn::Add(v[i], v[partner]);
          v[partner] = hn::Sub(v[i], v[partner]);
          v[i] = sum;
        }
      }
      TESSERA_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const int index = first + i * kLanes;
        largest = KeepLarger(largest, v[i]);
        Store(kInverse ? signed_part(v[i], index) : v[i], to + index);
      }
    }
  }
  return AsMagnitude(largest);
}

template <bool kInverse>
float TransformRow(const float* from, float* to, int count) {
  constexpr int kBlockSizes = std::bit_width(unsigned{kMaxRotationBlock});
  float largest = 0;
  WithCount<kBlockSizes>(std::bit_width<unsigned>(RotationBlock(count)), [&]<int kBits>() {
    largest = Transform<1 << (kBits - 1), kInverse>(from, to, count);
  });
  return largest;
}

// Calls `visit(item, first row, floats)` for each stretch of rows from `begin` to `end` that is
// contiguous in memory and within one item.
template <typename Visit>
HWY_INLINE void ForEachStretch(const TensorView& x, int begin, int end, const Visit& visit) {
  constexpr int kLongest = 1 << 24;
  const int most_rows = x.stride == x.channels ? DivideUp(kLongest, x.channels) : 1;
  for (int item = RowCursor(x.layout, begin).item, row = begin; row < end; ++item) {
    const ItemRows& rows = x.layout.items[item];
    const int item_end = std::min(end, rows.first + rows.extent.rows());
    while (row < item_end) {
      const int count = std::min(most_rows, item_end - row);
      visit(item, row, count * x.channels);
      row += count;
    }
  }
}

void RaiseMagnitude(float& shared, float magnitude) {
  std::atomic_ref<int32_t> bits(reinterpret_cast<int32_t&>(shared));
  const auto raised = std::bit_cast<int32_t>(magnitude);
  int32_t seen = bits.load(std::memory_order_relaxed);
  while (seen < raised && !bits.compare_exchange_weak(seen, raised, std::memory_order_relaxed)) {
  }
}

// The scales are by item. They hold the largest magnitudes until all rows are rounded.
void QuantizeItems(Context& context, Quantization quantization, const TensorView& x,
                   const TensorView& out) {
  const std::span<float> scales(out.scales, x.layout.items.size());
  const auto rounder = [&](float largest) {
    return Rounder(largest, quantization == Quantization::kUnsignedItems ? 255 : 127,
                   ZeroPoint(quantization));
  };
  if (x.maxima != nullptr) {
    std::copy_n(x.maxima, scales.size(), scales.data());
  } else {
    std::ranges::fill(scales, 0.0F);
    context.ForRows(x.rows(), x.channels,
                    [&](int begin, int end, Scratch&) { RaiseMaxima(x, begin, end, out.scales); });
  }
  context.ForRows(x.rows(), x.channels, [&](int begin, int end, Scratch&) {
    ForEachStretch(x, begin, end, [&](int item, int row, int count) {
      rounder(scales[item]).Round(x.row<float>(row), count, ByteRow(out, row));
    });
  });
  for (float& scale : scales) scale = rounder(scale).scale;
}

}  // namespace

float RotateRow(const float* from, float* to, int count) {
  return TransformRow<false>(from, to, count);
}

void UnrotateRow(float* row, int count) { TransformRow<true>(row, row, count); }

void RaiseMaxima(const TensorView& x, int begin, int end, float* maxima) {
  int current = RowCursor(x.layout, begin).item;
  Ints largest = hn::Zero(kInts);
  ForEachStretch(x, begin, end, [&](int item, int row, int count) {
    if (item != current) {
      RaiseMagnitude(maxima[std::exchange(current, item)], AsMagnitude(largest));
      largest = hn::Zero(kInts);
    }
    largest = KeepLarger(largest, x.row<float>(row), count);
  });
  RaiseMagnitude(maxima[current], AsMagnitude(largest));
}

float RoundRow(const float* row, int count, float largest, int8_t* out) {
  const Rounder rounder(largest, 127);
  rounder.Round(row, count, reinterpret_cast<uint8_t*>(out));
  return rounder.scale;
}

void StoreRotated(const float* values, float* work, const TensorView& out, int row) {
  const Rounder rounder(RotateRow(values, work, out.channels), 127,
                        ZeroPoint(Quantization::kRotatedRows));
  rounder.Round(work, out.channels, ByteRow(out, row));
  out.scales[row] = rounder.scale;
}

PreparedKernel PrepareQuantize(Context& context, Quantization quantization) {
  return MakeKernel([&context, quantization](const KernelArguments& arguments) {
    const TensorView& x = arguments.inputs[0];
    const TensorView& out = arguments.output;
    if (quantization != Quantization::kRotatedRows) {
      QuantizeItems(context, quantization, x, out);
      return;
    }
    context.ForRows(x.rows(), 2 * x.channels, [&](int begin, int end, Scratch& scratch) {
      auto* work = scratch.Get<float>(x.channels);
      for (int row = begin; row < end; ++row) StoreRotated(x.row<float>(row), work, out, row);
    });
  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
