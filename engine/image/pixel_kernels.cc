#include "engine/image/pixel_kernels.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/image/pixel_kernels.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kMaxLanes = 16;
constexpr int32_t kHalf = 1 << (Taps::kFractionBits - 1);

// round(a * b / 255) for bytes.
template <class D, class V>
HWY_INLINE V MultiplyBytes(D d, V a, V b) {
  const V product = hn::Add(hn::Mul(a, b), hn::Set(d, 128));
  return hn::ShiftRight<8>(hn::Add(product, hn::ShiftRight<8>(product)));
}

// Alpha scales a colour's distance from white; black does the same and darkens the white.
template <class D>
HWY_INLINE void FlattenVector(D d, const uint8_t* from, FourthChannel fourth, uint8_t* to) {
  const hn::Rebind<uint8_t, D> bytes;
  const hn::RebindToSigned<D> narrowable;
  hn::Vec<decltype(bytes)> red, green, blue, last;  // NOLINT(readability-isolate-declaration)
  hn::LoadInterleaved4(bytes, from, red, green, blue, last);
  const auto share = hn::PromoteTo(d, last);
  const auto white = hn::Set(d, 255);
  const auto paper = fourth == FourthChannel::kAlpha ? white : share;
  const auto flatten = [&](auto colour) HWY_ATTR {
    const auto ink = MultiplyBytes(d, hn::Sub(white, hn::PromoteTo(d, colour)), share);
    return hn::DemoteTo(bytes, hn::BitCast(narrowable, hn::Sub(paper, ink)));
  };
  hn::StoreInterleaved3(flatten(red), flatten(green), flatten(blue), bytes, to);
}

void Flatten(const uint8_t* from, FourthChannel fourth, size_t pixels, uint8_t* to) {
  const hn::CappedTag<uint16_t, kMaxLanes> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= pixels; i += hn::Lanes(d)) {
    FlattenVector(d, from + 4 * i, fourth, to + 3 * i);
  }
  uint8_t tail_from[4 * kMaxLanes] = {};
  uint8_t tail_to[3 * kMaxLanes];
  std::memcpy(tail_from, from + 4 * i, 4 * (pixels - i));
  FlattenVector(d, tail_from, fourth, tail_to);
  std::memcpy(to + 3 * i, tail_to, 3 * (pixels - i));
}

template <class D, class V>
HWY_INLINE V AddWeighted(D d, const uint8_t* from, V weight, V sum) {
  return hn::Add(sum, hn::Mul(hn::PromoteTo(d, hn::LoadU(hn::Rebind<uint8_t, D>(), from)), weight));
}

template <class D, class V>
HWY_INLINE void StoreBytes(D /*d*/, V sum, uint8_t* to) {
  const hn::Rebind<uint8_t, D> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<Taps::kFractionBits>(sum)), bytes, to);
}

// A vector is one pixel, and four rows share each weight.
void Horizontal(PixelRows from, int height, const Taps& taps, uint8_t* to) {
  constexpr int kRows = 4;
  const hn::CappedTag<int32_t, 4> d;
  const size_t row_bytes = 3 * taps.outputs.size();
  // A store spills one byte into the next pixel, so rows that are made together are kept apart.
  const size_t scratch_stride = row_bytes + 1;
  std::vector<uint8_t> scratch(kRows * scratch_stride);
  const int32_t* weights = taps.weights.data();
  for (int y = 0; y < height; y += kRows) {
    const uint8_t* rows[kRows];
    for (int r = 0; r < kRows; ++r) rows[r] = from.data + std::min(y + r, height - 1) * from.stride;
    uint8_t* out = scratch.data();
    for (const Taps::Output output : taps.outputs) {
      for (size_t channel = 0; channel < 3; channel += hn::Lanes(d)) {
        auto sum0 = hn::Set(d, kHalf);
        auto sum1 = sum0;
        auto sum2 = sum0;
        auto sum3 = sum0;
        size_t at = 3 * output.first_source + channel;
        for (int k = 0; k < output.count; ++k, at += 3) {
          const auto weight = hn::Set(d, weights[output.first_weight + k]);
          sum0 = AddWeighted(d, rows[0] + at, weight, sum0);
          sum1 = AddWeighted(d, rows[1] + at, weight, sum1);
          sum2 = AddWeighted(d, rows[2] + at, weight, sum2);
          sum3 = AddWeighted(d, rows[3] + at, weight, sum3);
        }
        StoreBytes(d, sum0, out + channel);
        StoreBytes(d, sum1, out + channel + scratch_stride);
        StoreBytes(d, sum2, out + channel + 2 * scratch_stride);
        StoreBytes(d, sum3, out + channel + 3 * scratch_stride);
      }
      out += 3;
    }
    for (int r = 0; r < std::min(kRows, height - y); ++r) {
      std::memcpy(to + (y + r) * row_bytes, &scratch[r * scratch_stride], row_bytes);
    }
  }
}

void Vertical(PixelRows from, int width, const Taps& taps, uint8_t* to) {
  const hn::CappedTag<int32_t, kMaxLanes> d;
  const size_t row_bytes = 3 * width;
  for (const Taps::Output output : taps.outputs) {
    const uint8_t* first_row = from.data + output.first_source * from.stride;
    const int32_t* weights = taps.weights.data() + output.first_weight;
    for (size_t i = 0; i < row_bytes; i += hn::Lanes(d)) {
      auto sum = hn::Set(d, kHalf);
      for (int k = 0; k < output.count; ++k) {
        sum = AddWeighted(d, first_row + k * from.stride + i, hn::Set(d, weights[k]), sum);
      }
      StoreBytes(d, sum, to + i);
    }
    to += row_bytes;
  }
}

void Convert(std::span<const uint8_t> rgb, const ChannelTransform& transform, float* to) {
  constexpr size_t kBlock = 3 * kMaxLanes;  // Whole pixels and whole vectors.
  float scales[kBlock];
  float offsets[kBlock];
  for (size_t i = 0; i < kBlock; ++i) {
    scales[i] = transform.scale[i % 3];
    offsets[i] = transform.offset[i % 3];
  }
  const hn::CappedTag<float, kMaxLanes> d;
  const hn::RebindToSigned<decltype(d)> ints;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  size_t i = 0;
  for (; i + kBlock <= rgb.size(); i += kBlock) {
    for (size_t k = 0; k < kBlock; k += hn::Lanes(d)) {
      const auto value = hn::ConvertTo(d, hn::PromoteTo(ints, hn::LoadU(bytes, &rgb[i + k])));
      const auto scaled = hn::Mul(value, hn::LoadU(d, scales + k));
      hn::StoreU(hn::Add(scaled, hn::LoadU(d, offsets + k)), d, to + i + k);
    }
  }
  for (; i < rgb.size(); ++i) to[i] = rgb[i] * scales[i % 3] + offsets[i % 3];
}

}  // namespace
}  // namespace tessera::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

HWY_EXPORT(Flatten);
HWY_EXPORT(Horizontal);
HWY_EXPORT(Vertical);
HWY_EXPORT(Convert);

void FlattenToRgb(const uint8_t* from, FourthChannel fourth, size_t pixels, uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(Flatten)(from, fourth, pixels, to);
}

void FilterHorizontally(PixelRows from, int height, const Taps& taps, uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(Horizontal)(from, height, taps, to);
}

void FilterVertically(PixelRows from, int width, const Taps& taps, uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(Vertical)(from, width, taps, to);
}

void ConvertToFloats(std::span<const uint8_t> rgb, const ChannelTransform& transform, float* to) {
  HWY_DYNAMIC_DISPATCH(Convert)(rgb, transform, to);
}

}  // namespace tessera
#endif
