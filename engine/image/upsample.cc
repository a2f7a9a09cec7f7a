#include "engine/image/upsample.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "engine/image/grid_axis.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/image/upsample.cc"
#include "hwy/foreach_target.h"
// Highway's own headers follow foreach_target.h.
#include "hwy/contrib/math/math-inl.h"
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

// exp(x) for x <= 0, kept clear of subnormal numbers, which are slow.
HWY_INLINE Vector Decay(Vector x) { return hn::Exp(Floats(), hn::Max(x, hn::Set(Floats(), -80))); }

float Largest(const float* values, size_t count) {
  const Floats d;
  Vector largest = hn::Set(d, kLowest);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    largest = hn::Max(largest, LoadUpTo(values + i, count - i));
  }
  return hn::GetLane(hn::MaxOfLanes(d, largest));
}

int FirstLargest(const float* values, size_t count) {
  const Floats d;
  const Vector largest = hn::Set(d, Largest(values, count));
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const intptr_t lane = hn::FindFirstTrue(d, hn::Eq(LoadUpTo(values + i, count - i), largest));
    if (lane >= 0) return static_cast<int>(std::min(i + lane, count - 1));
  }
  return 0;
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

// A channel that may win somewhere in a cell.
struct Candidate {
  int channel = 0;
  Corners values{};
};

// Works down the mask a band at a time. A band is the pixels between two rows of the grid, and a
// cell is the part of a band between two of its columns.
class Upsampler {
 public:
  Upsampler(const HostTensor& values, const HostTensor* weights, Mask& mask)
      : values_(values.floats().data()),
        weights_(weights ? weights->floats().data() : nullptr),
        channels_(values.channels()),
        grid_width_(values.extent().width),
        across_(grid_width_, mask.width()),
        down_(values.extent().height, mask.height()),
        mask_(mask),
        leaders_(values.rows()),
        territories_(channels_) {
    for (size_t i = 0; i < leaders_.size(); ++i) {
      leaders_[i] = FirstLargest(values_ + i * channels_, channels_);
    }
  }

  std::vector<Territory> Run() && {
    for (const GridAxis::Span& band : down_.spans) {
      FindCandidates(band);
      for (int y = band.begin; y < band.end; ++y) {
        for (size_t i = 0; i < across_.spans.size(); ++i) PaintRow(band, i, y);
      }
    }
    return std::move(territories_);
  }

 private:
  using Points = std::array<size_t, 4>;  // Grid points, in the order of Corners.

  Points PointsOf(const GridAxis::Span& band, const GridAxis::Span& cell) const {
    const size_t top = band.before * grid_width_;
    const size_t bottom = band.after * grid_width_;
    return {top + cell.before, top + cell.after, bottom + cell.before, bottom + cell.after};
  }

  Corners Read(const float* grid, const Points& points, int channel) const {
    Corners corners;
    for (int k = 0; k < 4; ++k) corners[k] = grid[points[k] * channels_ + channel];
    return corners;
  }

  void FindCandidates(const GridAxis::Span& band) {
    candidates_.clear();
    first_candidate_.assign(1, 0);
    for (const GridAxis::Span& cell : across_.spans) {
      const Points points = PointsOf(band, cell);
      const int leader = leaders_[points[0]];
      if (leader == leaders_[points[1]] && leader == leaders_[points[2]] &&
          leader == leaders_[points[3]]) {
        candidates_.push_back({leader});
      } else {
        AddContenders(points);
      }
      first_candidate_.push_back(candidates_.size());
    }
  }

  // A value inside a cell is an average of its corners, so a channel that is below another at all
  // four cannot win. Each is compared with the channels that lead at a corner.
  void AddContenders(const Points& points) {
    const Floats d;
    std::array<Corners, 4> leading;
    for (int k = 0; k < 4; ++k) leading[k] = Read(values_, points, leaders_[points[k]]);
    for (size_t first = 0; first < channels_; first += hn::Lanes(d)) {
      const size_t left = channels_ - first;
      const Vector v0 = LoadUpTo(values_ + points[0] * channels_ + first, left);
      const Vector v1 = LoadUpTo(values_ + points[1] * channels_ + first, left);
      const Vector v2 = LoadUpTo(values_ + points[2] * channels_ + first, left);
      const Vector v3 = LoadUpTo(values_ + points[3] * channels_ + first, left);
      auto open = hn::FirstN(d, std::min(left, hn::Lanes(d)));
      for (const Corners& rival : leading) {
        const auto top =
            hn::And(hn::Lt(v0, hn::Set(d, rival[0])), hn::Lt(v1, hn::Set(d, rival[1])));
        const auto bottom =
            hn::And(hn::Lt(v2, hn::Set(d, rival[2])), hn::Lt(v3, hn::Set(d, rival[3])));
        open = hn::AndNot(hn::And(top, bottom), open);
      }
      uint8_t bytes[8] = {};
      hn::StoreMaskBits(d, open, bytes);
      for (unsigned bits = bytes[0] | bytes[1] << 8; bits != 0; bits &= bits - 1) {
        const int channel = static_cast<int>(first) + std::countr_zero(bits);
        candidates_.push_back({channel, Read(values_, points, channel)});
      }
    }
  }

  // Stores run past the cell's end, into pixels that are painted later or the mask's slack.
  void PaintRow(const GridAxis::Span& band, size_t cell_index, int y) {
    const GridAxis::Span& cell = across_.spans[cell_index];
    const std::span<const Candidate> candidates(
        candidates_.data() + first_candidate_[cell_index],
        candidates_.data() + first_candidate_[cell_index + 1]);
    uint16_t* row = mask_.row(y);
    if (candidates.size() == 1) {
      const hn::CappedTag<uint16_t, GridAxis::kSlack> d;
      const auto id = hn::Set(d, candidates[0].channel + 1);
      for (size_t x = cell.begin; x < cell.end; x += hn::Lanes(d)) hn::StoreU(id, d, row + x);
      Credit(candidates[0].channel, band, cell, y, cell.begin, cell.end);
      return;
    }
    for (size_t x = cell.begin; x < cell.end; x += hn::Lanes(Floats())) {
      Contest(candidates, &across_.fractions[x], down_.fractions[y], row + x);
    }
    for (int begin = cell.begin, end = begin; begin < cell.end; begin = end) {
      while (end < cell.end && row[end] == row[begin]) ++end;
      Credit(row[begin] - 1, band, cell, y, begin, end);
    }
  }

  static HWY_INLINE Vector Mix(Vector a, Vector b, Vector share_of_b) {
    return hn::Add(hn::Mul(a, hn::Sub(hn::Set(Floats(), 1), share_of_b)), hn::Mul(b, share_of_b));
  }

  static HWY_INLINE void Contest(std::span<const Candidate> candidates, const float* across,
                                 float down, uint16_t* ids) {
    const Floats d;
    const Vector right = hn::LoadU(d, across);
    Vector best = hn::Set(d, kLowest);
    Vector winner = hn::Set(d, 1);
    for (const auto& [channel, corners] : candidates) {
      const Vector top = Mix(hn::Set(d, corners[0]), hn::Set(d, corners[1]), right);
      const Vector bottom = Mix(hn::Set(d, corners[2]), hn::Set(d, corners[3]), right);
      const Vector value = Mix(top, bottom, hn::Set(d, down));
      const auto better = hn::Gt(value, best);
      best = hn::IfThenElse(better, value, best);
      winner = hn::IfThenElse(better, hn::Set(d, static_cast<float>(channel + 1)), winner);
    }
    const hn::Rebind<uint16_t, Floats> narrow;
    hn::StoreU(hn::DemoteTo(narrow, hn::ConvertTo(hn::RebindToSigned<Floats>(), winner)), narrow,
               ids);
  }

  // Gives pixels [begin, end) of a row to `channel`. Its weight is linear along them.
  HWY_INLINE void Credit(int channel, const GridAxis::Span& band, const GridAxis::Span& cell, int y,
                         int begin, int end) {
    Territory& territory = territories_[channel];
    territory.area += end - begin;
    if (!weights_) return;
    const Corners corners = Read(weights_, PointsOf(band, cell), channel);
    const double left = corners[0] + (corners[2] - corners[0]) * down_.fractions[y];
    const double right = corners[1] + (corners[3] - corners[1]) * down_.fractions[y];
    territory.weight += left * (end - begin) + (right - left) * (across_.fraction_sums[end] -
                                                                 across_.fraction_sums[begin]);
  }

  const float* values_;
  const float* weights_;
  size_t channels_;
  int grid_width_;
  GridAxis across_;
  GridAxis down_;
  Mask& mask_;
  std::vector<int> leaders_;  // The largest channel at each grid point.
  std::vector<Territory> territories_;
  std::vector<Candidate> candidates_;    // Of the current band, cell after cell.
  std::vector<size_t> first_candidate_;  // Per cell, and one past the last.
};

std::vector<Territory> Upsample(const HostTensor& values, const HostTensor* weights, Mask& mask) {
  return Upsampler(values, weights, mask).Run();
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

std::vector<Territory> UpsampleArgmax(const HostTensor& values, const HostTensor* weights,
                                      Mask& mask) {
  return HWY_DYNAMIC_DISPATCH(Upsample)(values, weights, mask);
}

}  // namespace tessera
#endif
