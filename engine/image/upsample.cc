#include "engine/image/upsample.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <memory>
#include <numbers>
#include <utility>

#include "engine/image/grid_axis.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/image/upsample.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, GridAxis::kSlack>;
using Vector = hn::Vec<Floats>;

constexpr float kLowest = std::numeric_limits<float>::lowest();

// The first `count` values from `from`; lanes past them are kLowest.
HWY_INLINE Vector LoadUpTo(const float* from, size_t count) {
  if (count >= hn::Lanes(Floats())) return hn::LoadU(Floats(), from);
  float padded[GridAxis::kSlack];
  hn::StoreU(hn::Set(Floats(), kLowest), Floats(), padded);
  std::copy_n(from, count, padded);
  return hn::LoadU(Floats(), padded);
}

HWY_INLINE void StoreUpTo(Vector values, size_t count, float* to) {
  if (count >= hn::Lanes(Floats())) {
    hn::StoreU(values, Floats(), to);
    return;
  }
  float padded[GridAxis::kSlack];
  hn::StoreU(values, Floats(), padded);
  std::copy_n(padded, count, to);
}

// exp(x) for x <= 0, kept clear of subnormal numbers, which are slow. That narrow range takes half
// the instructions of Highway's Exp.
template <class V>
HWY_INLINE V Decay(V x) {
  const hn::DFromV<V> d;
  const hn::RebindToSigned<decltype(d)> ints;
  // x = n ln 2 + r. Adding kRounder leaves the nearest whole number in a float's lowest bits.
  constexpr float kRounder = 3 << 22;
  constexpr float kLn2High = 355.0F / 512;  // So short that n times it is exact.
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  x = hn::Max(x, hn::Set(d, -80));
  const V rounded = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), hn::Set(d, kRounder));
  const V n = hn::Sub(rounded, hn::Set(d, kRounder));
  const V r = hn::NegMulAdd(n, hn::Set(d, kLn2Low), hn::NegMulAdd(n, hn::Set(d, kLn2High), x));
  V series = hn::Set(d, 1.0F / 720);
#pragma GCC unroll 6
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, r, hn::Set(d, term));
  }
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(ints, rounded));
  return hn::BitCast(d, hn::Add(hn::BitCast(ints, series), exponent));
}

float Largest(const float* values, size_t count) {
  const Floats d;
  Vector largest = hn::Set(d, kLowest);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    largest = hn::Max(largest, LoadUpTo(values + i, count - i));
  }
  return hn::GetLane(hn::MaxOfLanes(d, largest));
}

void SoftmaxRow(const float* logits, size_t count, float* to) {
  const Floats d;
  const Vector largest = hn::Set(d, Largest(logits, count));
  Vector sum = hn::Zero(d);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const Vector power = Decay(hn::Sub(LoadUpTo(logits + i, count - i), largest));
    sum = hn::Add(sum, power);
    StoreUpTo(power, count - i, to + i);
  }
  const Vector total = hn::SumOfLanes(d, sum);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    StoreUpTo(hn::Div(LoadUpTo(to + i, count - i), total), count - i, to + i);
  }
}

void SigmoidAll(const float* logits, size_t count, float* to) {
  const Floats d;
  const Vector one = hn::Set(d, 1);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const Vector x = LoadUpTo(logits + i, count - i);
    const Vector power = Decay(hn::Neg(hn::Abs(x)));
    const Vector numerator = hn::IfThenElse(hn::Lt(x, hn::Zero(d)), power, one);
    StoreUpTo(hn::Div(numerator, hn::Add(one, power)), count - i, to + i);
  }
}

bool Finite(const float* values, size_t count) {
  const Floats d;
  Vector zeros = hn::Zero(d);  // Zero times an infinity or a NaN is a NaN, which stays.
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    zeros = hn::Mul(zeros, LoadUpTo(values + i, count - i));
  }
  return hn::AllTrue(d, hn::Eq(zeros, hn::Zero(d)));
}

// Top left, top right, bottom left, bottom right.
using Corners = std::array<float, 4>;

// Works down the mask a band at a time. A band is the pixels between two rows of the grid, and a
// cell is the part of a band between two of its columns.
class Upsampler {
 public:
  Upsampler(const HostTensor& values, Values kind, Mask& mask)
      : values_(values.floats()),
        logits_(kind == Values::kLogits),
        channels_(values.channels()),
        grid_width_(values.extent().width),
        across_(grid_width_, mask.width()),
        down_(values.extent().height, mask.height()),
        mask_(mask),
        points_(values.rows()),
        territories_(channels_),
        candidates_(channels_),
        survivors_(channels_) {}

  std::vector<Territory> Run() && {
    for (const GridAxis::Span& band : down_.spans) {
      SummariseRow(band.before);
      SummariseRow(band.after);
      for (GridAxis::Span rows = band; rows.begin < band.end; rows.begin = rows.end) {
        rows.end = std::min(rows.begin + kMaxRows, band.end);
        for (const GridAxis::Span& columns : across_.spans) Paint(CellAt(rows, columns));
      }
    }
    return std::move(territories_);
  }

 private:
  static constexpr int kMaxRows = 32;  // Of a cell; a taller band is painted in parts.
  static constexpr int kRowsWorthPruning = 6;

  struct Point {
    const float* values = nullptr;
    int leader = 0;  // The first largest channel.
    float largest = 0;
    float probability = 0;  // The leader's.
  };

  struct Cell {
    GridAxis::Span rows;
    GridAxis::Span columns;
    std::array<const Point*, 4> points;  // In the order of Corners.

    HWY_INLINE Corners Read(int channel) const {
      return {points[0]->values[channel], points[1]->values[channel], points[2]->values[channel],
              points[3]->values[channel]};
    }
  };

  // A vector of a point's channels from `first` on; lanes past the last channel are kLowest.
  HWY_INLINE Vector Channels(const Point& point, size_t first) const {
    const Floats d;
    const float* from = point.values + first;
    const size_t left = channels_ - first;
    if (HWY_LIKELY(left >= hn::Lanes(d))) return hn::LoadU(d, from);
    if (std::to_address(values_.end()) - from < hn::Lanes(d)) return LoadUpTo(from, left);
    return hn::IfThenElse(hn::FirstN(d, left), hn::LoadU(d, from), hn::Set(d, kLowest));
  }

  void SummariseRow(size_t y) {
    const Floats d;
    const std::span<Point> row = std::span(points_).subspan(y * grid_width_, grid_width_);
    if (row[0].values != nullptr) return;
    const float* values = &values_[y * grid_width_ * channels_];
    for (Point& point : row) {
      point.values = std::exchange(values, values + channels_);
      Vector largest = hn::Set(d, kLowest);
      for (size_t i = 0; i < channels_; i += hn::Lanes(d)) {
        largest = hn::Max(largest, Channels(point, i));
      }
      point.largest = hn::GetLane(hn::MaxOfLanes(d, largest));
    }
    for (Point& point : row) {
      const Vector largest = hn::Set(d, point.largest);
      const Vector last = hn::Set(d, static_cast<float>(channels_ - 1));
      Vector channel = hn::Iota(d, 0);
      Vector leader = last;
      Vector sum = hn::Zero(d);
      for (size_t i = 0; i < channels_; i += hn::Lanes(d)) {
        const Vector value = Channels(point, i);
        leader = hn::Min(leader, hn::IfThenElse(hn::Eq(value, largest), channel, last));
        channel = hn::Add(channel, hn::Set(d, hn::Lanes(d)));
        if (logits_) sum = hn::Add(sum, Decay(hn::Sub(value, largest)));
      }
      point.leader = static_cast<int>(hn::GetLane(hn::MinOfLanes(d, leader)));
      if (logits_) point.probability = 1 / hn::GetLane(hn::SumOfLanes(d, sum));
    }
  }

  HWY_INLINE Cell CellAt(const GridAxis::Span& rows, const GridAxis::Span& columns) const {
    const Point* top = &points_[rows.before * grid_width_];
    const Point* bottom = &points_[rows.after * grid_width_];
    return {rows,
            columns,
            {top + columns.before, top + columns.after, bottom + columns.before,
             bottom + columns.after}};
  }

  HWY_INLINE void Paint(const Cell& cell) {
    const auto [a, b, c, d] = cell.points;
    if (((a->leader ^ b->leader) | (a->leader ^ c->leader) | (a->leader ^ d->leader)) == 0) {
      Fill(cell);
      return;
    }
    const std::span<const int> candidates = FindCandidates(cell);
    for (int x = cell.columns.begin; x < cell.columns.end; x += hn::Lanes(Floats())) {
      const bool tall = cell.rows.end - cell.rows.begin > kRowsWorthPruning;
      Contest(cell, tall ? Prune(cell, candidates, x) : candidates, x);
    }
  }

  // May run past the cell, into pixels that are painted later, but not past the row.
  template <class D>
  HWY_INLINE void StoreIds(D d, hn::Vec<D> ids, int x, int y) {
    const size_t room = mask_.width() - x;
    if (HWY_LIKELY(room >= hn::Lanes(d))) {
      hn::StoreU(ids, d, mask_.at(x, y));
      return;
    }
    uint16_t padded[GridAxis::kSlack];
    hn::StoreU(ids, d, padded);
    std::copy_n(padded, room, mask_.at(x, y));
  }

  // For a cell with one leader at every corner.
  HWY_INLINE void Fill(const Cell& cell) {
    const auto& [rows, columns, points] = cell;
    const hn::CappedTag<uint16_t, GridAxis::kSlack> d;
    const auto id = hn::Set(d, points[0]->leader + 1);
    for (int y = rows.begin; y < rows.end; ++y) {
      for (int x = columns.begin; x < columns.end; x += hn::Lanes(d)) StoreIds(d, id, x, y);
    }
    const int width = columns.end - columns.begin;
    const int height = rows.end - rows.begin;
    const double right = across_.fraction_sums[columns.end] - across_.fraction_sums[columns.begin];
    const double down = down_.fraction_sums[rows.end] - down_.fraction_sums[rows.begin];
    const double top = points[0]->probability * (width - right) + points[1]->probability * right;
    const double bottom = points[2]->probability * (width - right) + points[3]->probability * right;
    Territory& territory = territories_[points[0]->leader];
    territory.area += width * height;
    territory.probability += top * (height - down) + bottom * down;
  }

  // A value inside a cell is an average of its corners, so a channel cannot win if at all four it
  // is below every channel that leads at one. Gives the others, in order.
  HWY_INLINE std::span<const int> FindCandidates(const Cell& cell) {
    const Floats d;
    Corners floors = cell.Read(cell.points[0]->leader);
    for (int k = 1; k < 4; ++k) {
      const Corners rival = cell.Read(cell.points[k]->leader);
      for (int i = 0; i < 4; ++i) floors[i] = std::min(floors[i], rival[i]);
    }
    size_t count = 0;
    for (size_t word = 0; word < channels_; word += 64) {
      uint64_t open = 0;
      const size_t in_word = std::min<size_t>(64, channels_ - word);
      for (size_t i = 0; i < in_word; i += hn::Lanes(d)) {
        const auto reaches = [&](int k) HWY_ATTR {
          return hn::Ge(Channels(*cell.points[k], word + i), hn::Set(d, floors[k]));
        };
        uint8_t bytes[8] = {};
        hn::StoreMaskBits(d, hn::Or(hn::Or(reaches(0), reaches(1)), hn::Or(reaches(2), reaches(3))),
                          bytes);
        open |= static_cast<uint64_t>(bytes[0] | bytes[1] << 8) << i;
      }
      for (open &= ~uint64_t{0} >> (64 - in_word); open != 0; open &= open - 1) {
        candidates_[count++] = static_cast<int>(word) + std::countr_zero(open);
      }
    }
    return {candidates_.data(), count};
  }

  static HWY_INLINE Vector Mix(Vector a, Vector b, Vector share_of_b) {
    return hn::Add(hn::Mul(a, hn::Sub(hn::Set(Floats(), 1), share_of_b)), hn::Mul(b, share_of_b));
  }

  static HWY_INLINE Vector Mix(float a, float b, Vector share_of_b) {
    return Mix(hn::Set(Floats(), a), hn::Set(Floats(), b), share_of_b);
  }

  static HWY_INLINE hn::Mask<Floats> ColumnsOf(const Cell& cell, int x) {
    return hn::FirstN(Floats(), std::min<size_t>(cell.columns.end - x, hn::Lanes(Floats())));
  }

  static HWY_INLINE Corners Probabilities(const Cell& cell, int channel) {
    Corners corners = cell.Read(channel);
    for (int k = 0; k < 4; ++k) corners[k] -= cell.points[k]->largest;
    const hn::CappedTag<float, 4> d;
    for (size_t k = 0; k < 4; k += hn::Lanes(d)) {
      hn::StoreU(Decay(hn::LoadU(d, &corners[k])), d, &corners[k]);
    }
    for (int k = 0; k < 4; ++k) corners[k] *= cell.points[k]->probability;
    return corners;
  }

  // Down a column a value is linear, so a channel cannot win there if it is below another in both
  // the first row and the last. Gives those that may win in a vector of columns from `x` on.
  HWY_INLINE std::span<const int> Prune(const Cell& cell, std::span<const int> candidates, int x) {
    const Floats d;
    const Vector right = hn::LoadU(d, &across_.fractions[x]);
    // Shifted by `side` times a margin that is well above any rounding.
    const auto ends = [&](int channel, float side, Vector& first, Vector& last) HWY_ATTR {
      const auto [a, b, c, e] = cell.Read(channel);
      const float margin = side * 1e-6F * (std::abs(a) + std::abs(b) + std::abs(c) + std::abs(e));
      const Vector top = Mix(a + margin, b + margin, right);
      const Vector bottom = Mix(c + margin, e + margin, right);
      first = Mix(top, bottom, hn::Set(d, down_.fractions[cell.rows.begin]));
      last = Mix(top, bottom, hn::Set(d, down_.fractions[cell.rows.end - 1]));
    };
    // Per column, both ends of the channel that leads in the first row, and of that in the last.
    Vector upper_first = hn::Set(d, kLowest);
    Vector upper_last = upper_first;
    Vector lower_first = upper_first;
    Vector lower_last = upper_first;
    Vector first = upper_first;
    Vector last = upper_first;
    for (const int channel : candidates) {
      ends(channel, -1, first, last);
      upper_last = hn::IfThenElse(hn::Gt(first, upper_first), last, upper_last);
      upper_first = hn::Max(first, upper_first);
      lower_first = hn::IfThenElse(hn::Gt(last, lower_last), first, lower_first);
      lower_last = hn::Max(last, lower_last);
    }
    const auto outside = hn::Not(ColumnsOf(cell, x));
    size_t count = 0;
    for (const int channel : candidates) {
      ends(channel, 1, first, last);
      const auto beaten = hn::Or(hn::And(hn::Lt(first, upper_first), hn::Lt(last, upper_last)),
                                 hn::And(hn::Lt(first, lower_first), hn::Lt(last, lower_last)));
      survivors_[count] = channel;
      count += !hn::AllTrue(d, hn::Or(beaten, outside));
    }
    return {survivors_.data(), count};
  }

  // Decides a vector of the cell's columns, from `x` on.
  HWY_INLINE void Contest(const Cell& cell, std::span<const int> candidates, int x) {
    const Floats d;
    const hn::RebindToSigned<Floats> ints;
    const int height = cell.rows.end - cell.rows.begin;
    const float* down = &down_.fractions[cell.rows.begin];
    const Vector right = hn::LoadU(d, &across_.fractions[x]);
    HWY_ALIGN float best[kMaxRows][GridAxis::kSlack];
    HWY_ALIGN int32_t winners[kMaxRows][GridAxis::kSlack];
    for (const int channel : candidates) {
      const Corners corners = cell.Read(channel);
      const Vector top = Mix(corners[0], corners[1], right);
      const Vector bottom = Mix(corners[2], corners[3], right);
      for (int y = 0; y < height; ++y) {
        Vector value = Mix(top, bottom, hn::Set(d, down[y]));
        auto id = hn::Set(ints, channel + 1);
        if (channel != candidates.front()) {
          const auto better = hn::Gt(value, hn::Load(d, best[y]));
          value = hn::IfThenElse(better, value, hn::Load(d, best[y]));
          id = hn::IfThenElse(hn::RebindMask(ints, better), id, hn::Load(ints, winners[y]));
        }
        hn::Store(value, d, best[y]);
        hn::Store(id, ints, winners[y]);
      }
    }
    const hn::Rebind<uint16_t, Floats> narrow;
    for (int y = 0; y < height; ++y) {
      StoreIds(narrow, hn::DemoteTo(narrow, hn::Load(ints, winners[y])), x, cell.rows.begin + y);
    }

    const auto inside = ColumnsOf(cell, x);
    for (const int channel : candidates) {
      size_t area = 0;
      Vector above = hn::Zero(d);  // Per column, the top corners' share in the pixels that it won.
      Vector below = hn::Zero(d);
      for (int y = 0; y < height; ++y) {
        const auto won = hn::And(inside, hn::RebindMask(d, hn::Eq(hn::Load(ints, winners[y]),
                                                                  hn::Set(ints, channel + 1))));
        area += hn::CountTrue(d, won);
        above = hn::Add(above, hn::IfThenElseZero(won, hn::Set(d, 1 - down[y])));
        below = hn::Add(below, hn::IfThenElseZero(won, hn::Set(d, down[y])));
      }
      territories_[channel].area += area;
      if (!logits_ || area == 0) continue;
      const Corners p = Probabilities(cell, channel);
      const Vector sums =
          hn::Add(hn::Mul(above, Mix(p[0], p[1], right)), hn::Mul(below, Mix(p[2], p[3], right)));
      territories_[channel].probability += hn::GetLane(hn::SumOfLanes(d, sums));
    }
  }

  std::span<const float> values_;
  bool logits_;
  size_t channels_;
  size_t grid_width_;
  GridAxis across_;
  GridAxis down_;
  Mask& mask_;
  std::vector<Point> points_;
  std::vector<Territory> territories_;
  std::vector<int> candidates_;  // Of the current cell.
  std::vector<int> survivors_;   // Of those, in the current columns.
};

std::vector<Territory> Upsample(const HostTensor& values, Values kind, Mask& mask) {
  return Upsampler(values, kind, mask).Run();
}

}  // namespace
}  // namespace tessera::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera {

HWY_EXPORT(SoftmaxRow);
HWY_EXPORT(SigmoidAll);
HWY_EXPORT(Finite);
HWY_EXPORT(Upsample);

bool AllFinite(const HostTensor& values) {
  return HWY_DYNAMIC_DISPATCH(Finite)(values.floats().data(), values.size());
}

HostTensor Softmax(const HostTensor& logits) {
  HostTensor result(ElementType::kFloat32, logits.extent(), logits.channels());
  for (int i = 0; i < logits.rows(); ++i) {
    HWY_DYNAMIC_DISPATCH(SoftmaxRow)(logits.row(i).data(), logits.channels(), result.row(i).data());
  }
  return result;
}

HostTensor Sigmoid(const HostTensor& logits) {
  HostTensor result(ElementType::kFloat32, logits.extent(), logits.channels());
  HWY_DYNAMIC_DISPATCH(SigmoidAll)(logits.floats().data(), logits.size(), result.floats().data());
  return result;
}

std::vector<Territory> UpsampleArgmax(const HostTensor& values, Values kind, Mask& mask) {
  return HWY_DYNAMIC_DISPATCH(Upsample)(values, kind, mask);
}

}  // namespace tessera
#endif
