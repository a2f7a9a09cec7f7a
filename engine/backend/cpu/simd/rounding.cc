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
HWY_INLINE Floats Transform(const float* from, float* to, int count, const float* signs,
                            float norm) {
  const auto signed_part = [&](Floats v, int index) {
    return hn::Mul(v, hn::Mul(Load(signs + index % kRotationSignPeriod), Splat(norm)));
  };
  Floats largest = Zeros();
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
  return largest;
}

template <bool kInverse>
HWY_INLINE void TransformRows(const RowGroup group, float* to, Floats* magnitudes) {
  constexpr int kBlockSizes = std::bit_width(unsigned{kMaxRotationBlock});
  const float* signs = RotationSigns().data();
  WithCount<kBlockSizes>(std::bit_width<unsigned>(RotationBlock(group.width)), [=]<int kBits>() {
    constexpr int kBlock = 1 << (kBits - 1);
    static const float norm = RotationNorm(kBlock);
    for (int r = 0; r < group.rows; ++r) {
      magnitudes[r] =
          Transform<kBlock, kInverse>(group.row(r), to + r * group.width, group.width, signs, norm);
    }
  });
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

Magnitudes LargestOfEach(Floats* magnitudes, int count) {
  Magnitudes largest;
  ReduceEach(magnitudes, count, largest.data(),
             [](Floats a, Floats b) { return KeepLarger(a, b); });
  return largest;
}

Magnitudes LargestMagnitudes(const RowGroup& group) {
  Floats magnitudes[kRowGroup];
  for (int r = 0; r < group.rows; ++r)
    magnitudes[r] = KeepLarger(Zeros(), group.row(r), group.width);
  return LargestOfEach(magnitudes, group.rows);
}

Magnitudes RotateRows(const RowGroup& group, float* to) {
  Floats magnitudes[kRowGroup];
  TransformRows<false>(group, to, magnitudes);
  return LargestOfEach(magnitudes, group.rows);
}

void UnrotateRow(float* row, int count) {
  Floats unused;
  TransformRows<true>({row, count, 1, count}, row, &unused);
}

void RaiseMagnitude(float& shared, Floats magnitudes) {
  std::atomic_ref<int32_t> bits(reinterpret_cast<int32_t&>(shared));
  // Seldom does anything exceed it, and a comparison is cheaper than a reduction.
  if (hn::AllFalse(kInts, hn::Gt(hn::BitCast(kInts, magnitudes),
                                 hn::Set(kInts, bits.load(std::memory_order_relaxed)))))
    return;
  const auto raised = std::bit_cast<int32_t>(LargestOfEach(&magnitudes, 1)[0]);
  int32_t seen = bits.load(std::memory_order_relaxed);
  while (seen < raised && !bits.compare_exchange_weak(seen, raised, std::memory_order_relaxed)) {
  }
}

void RaiseMaxima(const TensorView& x, int begin, int end, float* maxima) {
  int current = RowCursor(x.layout, begin).item;
  Floats largest = Zeros();
  ForEachStretch(x, begin, end, [&](int item, int row, int count) {
    if (item != current) {
      RaiseMagnitude(maxima[std::exchange(current, item)], largest);
      largest = Zeros();
    }
    largest = KeepLarger(largest, x.row<float>(row), count);
  });
  RaiseMagnitude(maxima[current], largest);
}

void StoreRotated(const RowGroup& group, float* work, const TensorView& out, int first_row) {
  const Magnitudes largest = RotateRows(group, work);
  uint8_t* bytes = ByteRow(out, first_row);
  float* scales = out.scales + first_row;
  for (int r = 0, rows = group.rows, width = group.width; r < rows; ++r) {
    const Rounder rounder(largest[r], 127, ZeroPoint(Quantization::kRotatedRows));
    rounder.Round(work + r * width, width, bytes + r * width);
    scales[r] = rounder.scale;
  }
}

PreparedKernel PrepareQuantize(Context& context, Quantization quantization) {
  return MakeKernel([&context, quantization](const KernelArguments& arguments) {
    const TensorView& x = arguments.inputs[0];
    const TensorView& out = arguments.output;
    if (quantization != Quantization::kRotatedRows) {
      QuantizeItems(context, quantization, x, out);
      return;
    }
    ForEachGroup(context, out, [&](int first_row, int rows, float* work) {
      StoreRotated(GroupOf(x, first_row, rows), work, out, first_row);
    });
  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
