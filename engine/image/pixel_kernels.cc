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

// Three vectors of one output row, which share each weight.
template <class D>
HWY_INLINE void FilterThree(D d, const uint8_t* from, size_t stride,
                            std::span<const int32_t> weights, uint8_t* to) {
  const size_t lanes = hn::Lanes(d);
  auto sum0 = hn::Set(d, kHalf);
  auto sum1 = sum0;
  auto sum2 = sum0;
  for (const int32_t tap : weights) {
    const auto weight = hn::Set(d, tap);
    sum0 = AddWeighted(d, from, weight, sum0);
    sum1 = AddWeighted(d, from + lanes, weight, sum1);
    sum2 = AddWeighted(d, from + 2 * lanes, weight, sum2);
    from += stride;
  }
  StoreBytes(d, sum0, to);
  StoreBytes(d, sum1, to + lanes);
  StoreBytes(d, sum2, to + 2 * lanes);
}

void Vertical(PixelRows from, int width, const Taps& taps, uint8_t* to) {
  const hn::CappedTag<int32_t, kMaxLanes> d;
  const size_t row_bytes = 3 * width;
  for (const Taps::Output output : taps.outputs) {
    const uint8_t* first_row = from.data + output.first_source * from.stride;
    const std::span<const int32_t> weights(&taps.weights[output.first_weight], output.count);
    for (size_t i = 0; i < row_bytes; i += 3 * hn::Lanes(d)) {
      FilterThree(d, first_row + i, from.stride, weights, to + i);
    }
    to += row_bytes;
  }
}

constexpr int kTile = 16;
// The compiler's own vector, since Highway's portable path has a single lane.
using TileRow = uint8_t __attribute__((vector_size(kTile)));
using Tile = std::array<TileRow, kTile>;

// Four perfect shuffles transpose sixteen rows.
HWY_INLINE void Transpose(Tile& tile) {
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Tile next;
#pragma GCC unroll 8
    for (int i = 0; i < kTile / 2; ++i) {
      const TileRow a = tile[i];
      const TileRow b = tile[i + kTile / 2];
      next[2 * i] =
          __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      next[2 * i + 1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29,
                                                14, 30, 15, 31);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kTile; ++i) tile[i] = next[i];
  }
}

HWY_INLINE void TransposeTile(const uint8_t* from, size_t from_stride, uint8_t* to,
                              size_t to_stride) {
  Tile tile;
#pragma GCC unroll 16
  for (int i = 0; i < kTile; ++i) std::memcpy(&tile[i], from + i * from_stride, kTile);
  Transpose(tile);
#pragma GCC unroll 16
  for (int i = 0; i < kTile; ++i) std::memcpy(to + i * to_stride, &tile[i], kTile);
}

// A strip of sixteen rows is turned on its side, where the vertical filter has full vectors.
void Horizontal(PixelRows from, int height, const Taps& taps, uint8_t* to) {
  const size_t from_bytes = 3 * (taps.outputs.back().first_source + taps.outputs.back().count);
  const size_t to_bytes = 3 * taps.outputs.size();
  std::vector<uint8_t> turned((from_bytes + kTile) * kTile);
  std::vector<uint8_t> filtered((to_bytes + kTile) * kTile);
  // A tile spills into the next row, so rows that are made together are kept apart.
  const size_t strip_stride = to_bytes + kTile;
  std::vector<uint8_t> strip(strip_stride * kTile);
  std::vector<uint8_t> padded;
  for (int y = 0; y < height; y += kTile) {
    const int rows = std::min(kTile, height - y);
    PixelRows source{from.data + y * from.stride, from.stride};
    if (rows < kTile) {
      padded.resize(turned.size());
      for (int r = 0; r < rows; ++r) {
        std::memcpy(&padded[r * from_bytes], source.data + r * source.stride, from_bytes);
      }
      source = {padded.data(), from_bytes};
    }
    for (size_t x = 0; x < from_bytes; x += kTile) {
      TransposeTile(source.data + x, source.stride, &turned[x * kTile], kTile);
    }
    Vertical({turned.data(), 3 * kTile}, kTile, taps, filtered.data());
    for (size_t x = 0; x < to_bytes; x += kTile) {
      TransposeTile(&filtered[x * kTile], kTile, &strip[x], strip_stride);
    }
    for (int r = 0; r < rows; ++r) {
      std::memcpy(to + (y + r) * to_bytes, &strip[r * strip_stride], to_bytes);
    }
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
