#include "engine/runtime/scans.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "engine/base/numeric.h"

// Processors without AVX2 take the portable code.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/runtime/scans.cc"
#include "hwy/foreach_target.h"
// Only after foreach_target.h:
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
// Lower exponentials would be close to subnormal, which processors compute slowly.
constexpr float kLowestExponent = -80;

// Calls visit(index, vector) for each vector of the values. Lanes past the end hold minus infinity,
// which no scan counts.
template <typename Visit>
HWY_INLINE void ForEachVector(std::span<const float> values, const Visit& visit) {
  size_t i = 0;
  for (; i + kLanes <= values.size(); i += kLanes) visit(i, hn::LoadU(kFloats, &values[i]));
  if (i == values.size()) return;
  std::array<float, kLanes> tail;
  tail.fill(kMinusInfinity);
  std::ranges::copy(values.subspan(i), tail.begin());
  visit(i, hn::LoadU(kFloats, tail.data()));
}

// Scans that do little with each value take four vectors at a time, so as not to wait on one.
constexpr size_t kQuad = 4 * kLanes;

HWY_INLINE std::array<Vector, 4> LoadQuad(const float* at) {
  return {hn::LoadU(kFloats, at), hn::LoadU(kFloats, at + kLanes),
          hn::LoadU(kFloats, at + 2 * kLanes), hn::LoadU(kFloats, at + 3 * kLanes)};
}

HWY_INLINE float Sum(Vector v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }

// For x <= 0, which counts as at least kLowestExponent. Splits x / ln 2 into a whole number and a
// fraction, whose power of two is a minimax polynomial, within 1e-7 and exactly 1 at 0.
HWY_INLINE Vector Exponential(Vector x) {
  const Vector log2e = hn::Set(kFloats, std::numbers::log2e_v<float>);
  const Vector rounder = hn::Set(kFloats, 0x1.8p23F);  // Leaves a whole number in the low bits.
  x = hn::Max(x, hn::Set(kFloats, kLowestExponent));
  const Vector whole = hn::MulAdd(x, log2e, rounder);
  const Vector fraction = hn::MulAdd(x, log2e, hn::Sub(rounder, whole));
  Vector power = hn::Set(kFloats, 0.00132647352F);
  // NOLINTNEXTLINE(modernize-use-std-numbers): fitted, and so not quite ln 2.
  for (const float coefficient : {0.00967151754F, 0.0555073377F, 0.24022242F, 0.693146978F, 1.0F}) {
    power = hn::MulAdd(power, fraction, hn::Set(kFloats, coefficient));
  }
  const hn::RebindToUnsigned<Floats> bits;
  return hn::BitCast(
      kFloats, hn::Add(hn::BitCast(bits, power), hn::ShiftLeft<23>(hn::BitCast(bits, whole))));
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
  for (; values.size() >= kQuad; values = values.subspan(kQuad)) {
    const auto [a, b, c, d] = LoadQuad(values.data());
    largest = hn::Max(largest, hn::Max(hn::Max(a, b), hn::Max(c, d)));
    ordered = hn::And(
        ordered, hn::And(hn::And(hn::Eq(a, a), hn::Eq(b, b)), hn::And(hn::Eq(c, c), hn::Eq(d, d))));
  }
  ForEachVector(values, [&](size_t, Vector v) {
    largest = hn::Max(largest, v);
    ordered = hn::And(ordered, hn::Eq(v, v));
  });
  if (!hn::AllTrue(kFloats, ordered)) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(hn::MaxOfLanes(kFloats, largest));
}

int FindAbove(std::span<const float> values, int from, float threshold) {
  const Vector bar = hn::Set(kFloats, threshold);
  size_t first = from;
  for (; first + kQuad <= values.size(); first += kQuad) {
    const auto [a, b, c, d] = LoadQuad(&values[first]);
    if (!hn::AllFalse(kFloats, hn::Gt(hn::Max(hn::Max(a, b), hn::Max(c, d)), bar))) break;
  }
  size_t found = values.size();
  ForEachVector(values.subspan(first, std::min(kQuad, values.size() - first)),
                [&](size_t i, Vector v) {
                  const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Gt(v, bar));
                  if (lane >= 0) found = std::min(found, first + i + lane);
                });
  return static_cast<int>(found);
}

// Summed by blocks, so that the largest term does not round the small ones away.
double SumOfExponentials(std::span<const float> values, float largest) {
  double total = 0;
  for (size_t first = 0; first < values.size(); first += kScanBlock) {
    Vector sum = hn::Zero(kFloats);
    ForEachVector(BlockAt(values, first), [&](size_t, Vector v) {
      sum = hn::Add(sum, Exponential(hn::Sub(v, hn::Set(kFloats, largest))));
    });
    total += Sum(sum);
  }
  return total;
}

std::span<float> SubtractTwice(std::span<const float> values, float first, float second,
                               std::vector<float>& storage) {
  float* out = Room(storage, values.size());
  ForEachVector(values, [=](size_t i, Vector v) {
    const Vector once = hn::Sub(v, hn::Set(kFloats, first));
    hn::StoreU(hn::Sub(once, hn::Set(kFloats, second)), kFloats, out + i);
  });
  return {out, values.size()};
}

std::span<float> Exponentials(std::span<const float> values, float largest, float scale,
                              float lowest, std::vector<float>& storage) {
  float* out = Room(storage, values.size());
  ForEachVector(values, [=](size_t i, Vector v) {
    const Vector x = hn::Mul(hn::Sub(v, hn::Set(kFloats, largest)), hn::Set(kFloats, scale));
    const auto kept =
        hn::And(hn::Ge(v, hn::Set(kFloats, lowest)), hn::Gt(x, hn::Set(kFloats, kLowestExponent)));
    hn::StoreU(hn::IfThenElseZero(kept, Exponential(x)), kFloats, out + i);
  });
  return {out, values.size()};
}

std::span<float> BlockSumsAbove(std::span<const float> values, float threshold,
                                std::vector<float>& storage) {
  const size_t blocks = DivideUp(values.size(), kScanBlock);
  float* out = Room(storage, blocks);
  for (size_t b = 0; b < blocks; ++b) {
    Vector sum = hn::Zero(kFloats);
    ForEachVector(BlockAt(values, b * kScanBlock), [&](size_t, Vector v) {
      sum = hn::Add(sum, hn::IfThenElseZero(hn::Gt(v, hn::Set(kFloats, threshold)), v));
    });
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
