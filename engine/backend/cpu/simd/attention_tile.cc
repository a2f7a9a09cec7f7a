#include "engine/backend/cpu/simd/attention_tile.h"

#include <limits>
#include <type_traits>

#include "engine/backend/cpu/simd/activations.h"
#include "engine/backend/cpu/simd/dot_products.h"
#include "engine/backend/cpu/simd/kv_pages.h"
#include "engine/backend/cpu/simd/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
// Scores are kept in base 2, which spares the exponential a product.
constexpr float kLog2E = std::numbers::log2e_v<float>;
// The pitch of the per-query rows below, which hold a head or a run.
constexpr int kPitch = std::max(kMaxHeadDim, kAttentionRun) + 32;

struct Range {
  int begin;
  int end;
};

// Integer keys and values meet 16-bit queries and weights, at twice the rate of floats.
template <typename T>
using DotFor = std::conditional_t<std::is_same_v<T, float>, FloatDot, Int16Dot>;

HWY_INLINE Floats LoadTotals(const float* from) { return Load(from); }
HWY_INLINE Floats LoadTotals(const int32_t* from) {
  return hn::ConvertTo(kFloats, hn::LoadU(kInts, from));
}

// Products of the queries with kVectors vectors of keys, from position `first` on.
template <typename T, int kRows, int kVectors, typename Dot = DotFor<T>>
HWY_NOINLINE void ScoreTile(const typename Dot::Input* queries, int head_dim,
                            const HeadPages& pages, int first, typename Dot::Total* scores) {
  const T* keys[kVectors];
  TESSERA_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const unsigned position = first + v * kLanes;
    keys[v] = reinterpret_cast<const T*>(pages.Keys(position / kPageTokens)) +
              position % kPageTokens * Dot::kStep;
  }
  TileSums<Dot, kRows, kVectors> tile;
  ptrdiff_t c = 0;
  do {
    tile.Step(queries + c, kPitch, [&](int v) { return keys[v] + c * kPageTokens; });
  } while ((c += Dot::kStep) < head_dim);
  tile.StoreTo(scores, kPitch);
}

// Weighted sums of kVectors vectors of the values, from `channel` on. `keys` starts on a page.
template <typename T, int kRows, int kVectors, typename Dot = DotFor<T>>
HWY_NOINLINE void ValueTile(const typename Dot::Input* weights, Range keys, const HeadPages& pages,
                            int pitch, int channel, typename Dot::Total* sums) {
  TileSums<Dot, kRows, kVectors> tile;
  const T* value = nullptr;
  unsigned position = keys.begin;
  do {
    if (position % kPageTokens == 0) {
      value =
          reinterpret_cast<const T*>(pages.Values(position / kPageTokens)) + channel * Dot::kStep;
    }
    tile.Step(weights, kPitch, [&](int v) { return value + v * kLanes * Dot::kStep; });
    weights += Dot::kStep;
    value += pitch * Dot::kStep;
  } while ((position += Dot::kStep) < static_cast<unsigned>(keys.end));
  tile.StoreTo(sums, kPitch);
}

template <typename T>
class TileAttention {
 public:
  TileAttention(const AttentionOp& op, const HeadPages& pages, std::span<const Query> queries)
      : op_(op), pages_(pages), queries_(queries), rows_(static_cast<int>(queries.size())) {}

  void Run() {
    PrepareQueries();
    const int end = Visible(queries_.back()).end;
    for (int begin = Visible(queries_.front()).begin / kPageTokens * kPageTokens; begin < end;) {
      const int run_end = std::min(end, RoundUp(begin + 1, kAttentionRun));
      AddRun({begin, run_end});
      begin = run_end;
    }
    for (int r = 0; r < rows_; ++r) {
      float* result = queries_[r].result;
      if (total_[r].sum == 0) {
        std::fill_n(result, op_.value_dim, 0.0F);
        continue;
      }
      const Floats factor = Splat(1 / total_[r].sum);
      ForEachVector(op_.value_dim,
                    [=](auto at) { at.Store(hn::Mul(at.Load(result), factor), result); });
      if (kRotated) UnrotateRow(result, op_.value_dim);
    }
  }

 private:
  using Input = DotFor<T>::Input;
  using Total = DotFor<T>::Total;
  static constexpr bool kRounded = !std::is_same_v<T, float>;
  static constexpr bool kRotated = std::is_same_v<T, int8_t>;

  // The softmax statistics of some keys. A sum of 0 means that there were none.
  struct Partial {
    float largest = kHidden;
    float sum = 0;
    float weight_scale = 1;
  };

  void PrepareQueries() {
    const int dim = op_.head_dim;
    float* copies = scores_[0];
    for (int r = 0; r < rows_; ++r) {
      float* to = copies + r * dim;
      if constexpr (!kRounded) to = prepared_[r];
      ForEachVector(dim, [from = queries_[r].values, to](auto at) { at.Store(at.Load(from), to); });
      query_scales_[r] = op_.scale * kLog2E;
    }
    if constexpr (kRounded) {
      const RowGroup group{copies, dim, rows_, dim};
      const Magnitudes largest = kRotated ? RotateRows(group, copies) : LargestMagnitudes(group);
      for (int r = 0; r < rows_; ++r) {
        const Rounder rounder(largest[r], kQueryLevels);
        rounder.Round(group.row(r), dim, prepared_[r]);
        query_scales_[r] *= rounder.scale;
      }
    }
  }

  Range Visible(const Query& query) const {
    if (!op_.causal) return {0, pages_.length};
    return {op_.window > 0 ? std::max(0, query.position + 1 - op_.window) : 0, query.position + 1};
  }

  void AddRun(Range keys) {
    for (int first = keys.begin; first < keys.end; first += kTileColumns) {
      WithTileShape(rows_, keys.end - first, [&]<int kRows, int kVectors>() {
        ScoreTile<T, kRows, kVectors>(prepared_[0], op_.head_dim, pages_, first,
                                      &totals_[0][first - keys.begin]);
      });
    }
    if (kRounded) GatherScales(keys);
    const int count = keys.end - keys.begin;
    Floats lanes[kTileRows];
    for (int r = 0; r < rows_; ++r) lanes[r] = Score(r, keys);
    float largest[kRowGroup];
    ReduceEach(lanes, rows_, largest, [](Floats a, Floats b) { return hn::Max(a, b); });
    Floats heaviest_lanes[kTileRows];
    for (int r = 0; r < rows_; ++r) lanes[r] = Weigh(r, count, largest[r], heaviest_lanes[r]);
    float sums[kRowGroup];
    SumEach(lanes, rows_, sums);
    Partial runs[kTileRows];
    for (int r = 0; r < rows_; ++r) runs[r] = {largest[r], sums[r]};
    if constexpr (kRounded) {
      const Magnitudes heaviest = LargestOfEach(heaviest_lanes, rows_);
      for (int r = 0; r < rows_; ++r) {
        const Rounder rounder(heaviest[r], kWeightLevels);
        rounder.Round(scores_[r], RoundUp(count, kLanes), weights_[r]);
        runs[r].weight_scale = rounder.scale;
      }
    }
    for (int channel = 0; channel < op_.value_dim; channel += kTileColumns) {
      WithTileShape(rows_, op_.value_dim - channel, [&]<int kRows, int kVectors>() {
        ValueTile<T, kRows, kVectors>(weights_[0], keys, pages_, PaddedDim(op_.value_dim), channel,
                                      &totals_[0][channel]);
      });
    }
    for (int r = 0; r < rows_; ++r) Fold(runs[r], totals_[r], total_[r], queries_[r].result);
  }

  void GatherScales(Range keys) {
    constexpr size_t kBytes = kPageTokens * sizeof(float);
    for (int first = keys.begin; first < keys.end; first += kPageTokens) {
      const int page = first / kPageTokens;
      std::memcpy(key_scales_ + first - keys.begin,
                  pages_.Keys(page) + ScalesOffset<T>(op_.head_dim), kBytes);
      std::memcpy(value_scales_ + first - keys.begin,
                  pages_.Values(page) + ScalesOffset<T>(op_.value_dim), kBytes);
    }
    // A stale scale may be a NaN, which even a weight of zero would pass on.
    ForEachVector(keys.end - keys.begin,
                  [this](auto at) { Store(at.Load(value_scales_), value_scales_ + at.index); });
  }

  // Turns a query's products into scores, and returns each lane's largest.
  HWY_INLINE Floats Score(int r, Range keys) {
    const Query& query = queries_[r];
    const int count = keys.end - keys.begin;
    const Range visible = Visible(query);
    const int begin = visible.begin - keys.begin;
    const int end = visible.end - keys.begin;
    const float cap = op_.soft_cap * kLog2E;
    const float* bias = query.bias;
    const int reach = query.bias_reach;
    const int distance = keys.begin - query.position;
    const Floats query_scale = Splat(query_scales_[r]);
    const auto scaled = [&](int i) {
      const Floats score = hn::Mul(LoadTotals(totals_[r] + i), query_scale);
      return kRounded ? hn::Mul(score, Load(key_scales_ + i)) : score;
    };
    // Finite, so that a query that sees none of these keys gets weights of zero.
    Floats largest = Splat(std::numeric_limits<float>::lowest());
    const int plain = cap > 0 || bias != nullptr || begin > 0 ? 0 : std::min(end, count);
    int i = 0;
    for (; i + kLanes <= plain; i += kLanes) {
      const Floats score = scaled(i);
      largest = hn::Max(largest, score);
      Store(score, scores_[r] + i);
    }
    for (; i < count; i += kLanes) {
      Floats score = scaled(i);
      if (cap > 0) score = hn::Mul(Splat(cap), Tanh(hn::Div(score, Splat(cap))));
      if (bias != nullptr) {
        score = hn::MulAdd(Load(bias + std::clamp(distance + i, -reach - kLanes, reach)),
                           Splat(kLog2E), score);
      }
      if (i < begin || i + kLanes > end) {
        const auto lanes_below = [&](int limit) {
          return hn::FirstN(kFloats, std::clamp(limit - i, 0, kLanes));
        };
        score =
            hn::IfThenElse(hn::AndNot(lanes_below(begin), lanes_below(end)), score, Splat(kHidden));
      }
      largest = hn::Max(largest, score);
      Store(score, scores_[r] + i);
    }
    return largest;
  }

  // Turns the scores into weights for the stored values, and returns each lane's sum.
  HWY_INLINE Floats Weigh(int r, int count, float largest, Floats& heaviest_lanes) {
    const Floats peak = Splat(largest);
    Floats sum = Zeros();
    Floats heaviest = Zeros();
    for (int i = 0; i < count; i += kLanes) {
      Floats weight = Exp2<kRounded>(hn::Sub(Load(scores_[r] + i), peak));
      sum = hn::Add(sum, weight);
      if constexpr (kRounded) {
        weight = hn::Mul(weight, Load(value_scales_ + i));
        heaviest = KeepLarger(heaviest, weight);
        Store(weight, scores_[r] + i);
      } else {
        Store(weight, weights_[r] + i);
      }
    }
    heaviest_lanes = heaviest;
    return sum;
  }

  void Fold(const Partial& run, const Total* run_sums, Partial& total, float* sums) const {
    if (run.sum == 0) return;
    const auto run_part = [run_sums, scale = run.weight_scale](int index) {
      return hn::Mul(LoadTotals(run_sums + index), Splat(scale));
    };
    if (total.sum == 0) {
      ForEachVector(op_.value_dim, [=](auto at) { at.Store(run_part(at.index), sums); });
      total = run;
      return;
    }
    const float largest = std::max(total.largest, run.largest);
    const Floats old_share = Exp2(Splat(total.largest - largest));
    const Floats new_share = Exp2(Splat(run.largest - largest));
    ForEachVector(op_.value_dim, [=](auto at) {
      at.Store(hn::MulAdd(run_part(at.index), new_share, hn::Mul(at.Load(sums), old_share)), sums);
    });
    total = {largest, total.sum * hn::GetLane(old_share) + run.sum * hn::GetLane(new_share)};
  }

  alignas(64) Input prepared_[kTileRows][kPitch];  // The queries.
  alignas(64) Total totals_[kTileRows][kPitch];    // Of either product.
  alignas(64) float scores_[kTileRows][kPitch];
  alignas(64) Input weights_[kTileRows][kPitch];
  alignas(64) float key_scales_[kAttentionRun];
  alignas(64) float value_scales_[kAttentionRun];
  float query_scales_[kTileRows];
  Partial total_[kTileRows];
  const AttentionOp& op_;
  const HeadPages& pages_;
  std::span<const Query> queries_;
  int rows_;
};

}  // namespace

std::vector<float> PadBias(const AttentionOp& op) {
  std::vector<float> padded;
  const size_t width = op.relative_bias.size() / op.heads;
  for (size_t first = 0; first < op.relative_bias.size(); first += width) {
    const std::span<const float> row = std::span(op.relative_bias).subspan(first, width);
    padded.insert(padded.end(), kLanes, row.front());
    padded.insert(padded.end(), row.begin(), row.end());
    padded.insert(padded.end(), kLanes, row.back());
  }
  return padded;
}

void Attend(const AttentionOp& op, const HeadPages& pages, std::span<const Query> queries) {
  switch (pages.type) {
    case HeadPages::Type::kFloat32:
      TileAttention<float>(op, pages, queries).Run();
      break;
    case HeadPages::Type::kInt16:
      TileAttention<int16_t>(op, pages, queries).Run();
      break;
    case HeadPages::Type::kRotatedInt8:
      TileAttention<int8_t>(op, pages, queries).Run();
      break;
  }
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
