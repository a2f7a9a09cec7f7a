#include "engine/runtime/scans.h"

#include <algorithm>
#include <array>
#include <limits>

#include "engine/base/numeric.h"

// Processors without AVX2 take the portable code.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/runtime/scans.cc"
#include "hwy/foreach_target.h"
// Only after foreach_target.h:
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

constexpr Floats kFloats;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// Lanes past the end hold minus infinity, which no scan counts.
HWY_INLINE Vector LoadAt(std::span<const float> values, size_t index) {
  if (HWY_LIKELY(index + kLanes <= values.size())) return hn::LoadU(kFloats, &values[index]);
  std::array<float, kLanes> tail;
  tail.fill(kMinusInfinity);
  std::ranges::copy(values.subspan(index), tail.begin());
  return hn::LoadU(kFloats, tail.data());
}

HWY_INLINE float Sum(Vector v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }

// Gives 0 where the result would be close to subnormal, which processors compute slowly.
HWY_INLINE Vector Exponential(Vector x) {
  const Vector lowest = hn::Set(kFloats, -80.0F);
  return hn::IfThenElseZero(hn::Gt(x, lowest), hn::Exp(kFloats, hn::Max(x, lowest)));
}

HWY_INLINE std::span<const float> BlockAt(std::span<const float> values, size_t first) {
  return values.subspan(first, std::min<size_t>(kScanBlock, values.size() - first));
}

float* Room(std::vector<float>& storage, size_t count) {
  storage.resize(std::max(storage.size(), RoundUp(count, kLanes)));
  return storage.data();
}

float Largest(std::span<const float> values) {
  Vector largest = hn::Set(kFloats, kMinusInfinity);
  auto ordered = hn::Eq(largest, largest);
  for (size_t i = 0; i < values.size(); i += kLanes) {
    const Vector v = LoadAt(values, i);
    largest = hn::Max(largest, v);
    ordered = hn::And(ordered, hn::Eq(v, v));
  }
  if (!hn::AllTrue(kFloats, ordered)) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(hn::MaxOfLanes(kFloats, largest));
}

int FindAbove(std::span<const float> values, int from, float threshold) {
  for (size_t i = from; i < values.size(); i += kLanes) {
    const auto above = hn::Gt(LoadAt(values, i), hn::Set(kFloats, threshold));
    if (!hn::AllFalse(kFloats, above)) {
      return static_cast<int>(i + hn::FindFirstTrue(kFloats, above));
    }
  }
  return static_cast<int>(values.size());
}

// Summed by blocks, so that the largest term does not round the small ones away.
double SumOfExponentials(std::span<const float> values, float largest) {
  double total = 0;
  for (size_t first = 0; first < values.size(); first += kScanBlock) {
    const std::span<const float> block = BlockAt(values, first);
    Vector sum = hn::Zero(kFloats);
    for (size_t i = 0; i < block.size(); i += kLanes) {
      sum = hn::Add(sum, Exponential(hn::Sub(LoadAt(block, i), hn::Set(kFloats, largest))));
    }
    total += Sum(sum);
  }
  return total;
}

std::span<float> SubtractTwice(std::span<const float> values, float first, float second,
                               std::vector<float>& storage) {
  float* out = Room(storage, values.size());
  for (size_t i = 0; i < values.size(); i += kLanes) {
    const Vector once = hn::Sub(LoadAt(values, i), hn::Set(kFloats, first));
    hn::StoreU(hn::Sub(once, hn::Set(kFloats, second)), kFloats, out + i);
  }
  return {out, values.size()};
}

std::span<float> Exponentials(std::span<const float> values, float largest, float scale,
                              float lowest, std::vector<float>& storage) {
  float* out = Room(storage, values.size());
  for (size_t i = 0; i < values.size(); i += kLanes) {
    const Vector v = LoadAt(values, i);
    const Vector x = hn::Mul(hn::Sub(v, hn::Set(kFloats, largest)), hn::Set(kFloats, scale));
    const auto kept = hn::Ge(v, hn::Set(kFloats, lowest));
    hn::StoreU(hn::IfThenElseZero(kept, Exponential(x)), kFloats, out + i);
  }
  return {out, values.size()};
}

std::span<float> BlockSumsAbove(std::span<const float> values, float threshold,
                                std::vector<float>& storage) {
  const size_t blocks = DivideUp(values.size(), kScanBlock);
  float* out = Room(storage, blocks);
  for (size_t b = 0; b < blocks; ++b) {
    const std::span<const float> block = BlockAt(values, b * kScanBlock);
    Vector sum = hn::Zero(kFloats);
    for (size_t i = 0; i < block.size(); i += kLanes) {
      const Vector v = LoadAt(block, i);
      sum = hn::Add(sum, hn::IfThenElseZero(hn::Gt(v, hn::Set(kFloats, threshold)), v));
    }
    out[b] = Sum(sum);
  }
  return {out, blocks};
}

}  // namespace
}  // namespace tessera::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

HWY_EXPORT(Largest);
HWY_EXPORT(FindAbove);
HWY_EXPORT(SumOfExponentials);
HWY_EXPORT(SubtractTwice);
HWY_EXPORT(Exponentials);
HWY_EXPORT(BlockSumsAbove);

float Largest(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(Largest)(values); }

int FindAbove(std::span<const float> values, int from, float threshold) {
  return HWY_DYNAMIC_DISPATCH(FindAbove)(values, from, threshold);
}

double SumOfExponentials(std::span<const float> values, float largest) {
  return HWY_DYNAMIC_DISPATCH(SumOfExponentials)(values, largest);
}

std::span<float> SubtractTwice(std::span<const float> values, float first, float second,
                               std::vector<float>& storage) {
  return HWY_DYNAMIC_DISPATCH(SubtractTwice)(values, first, second, storage);
}

std::span<float> Exponentials(std::span<const float> values, float largest, float scale,
                              float lowest, std::vector<float>& storage) {
  return HWY_DYNAMIC_DISPATCH(Exponentials)(values, largest, scale, lowest, storage);
}

std::span<float> BlockSumsAbove(std::span<const float> values, float threshold,
                                std::vector<float>& storage) {
  return HWY_DYNAMIC_DISPATCH(BlockSumsAbove)(values, threshold, storage);
}

}  // namespace tessera
#endif  // HWY_ONCE
