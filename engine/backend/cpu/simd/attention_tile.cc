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
    for (int r = 0; r < rows_; ++r) PrepareQuery(r);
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

  void PrepareQuery(int r) {
    const float* query = queries_[r].values;
    if constexpr (kRounded) {
      const Rounder rounder(kRotated ? RotateRow(query, scores_[r], op_.head_dim)
                                     : LargestMagnitude(query, op_.head_dim),
                            kQueryLevels);
      rounder.Round(kRotated ? scores_[r] : query, op_.head_dim, prepared_[r]);
      query_scales_[r] = op_.scale * rounder.scale;
    } else {
      ForEachVector(op_.head_dim,
                    [query, to = prepared_[r]](auto at) { at.Store(at.Load(query), to); });
      query_scales_[r] = op_.scale;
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
    // Each stage ends in a reduction. Taking the queries in turn hides its latency.
    Partial runs[kTileRows];
    const int count = keys.end - keys.begin;
    for (int r = 0; r < rows_; ++r) runs[r].largest = Score(r, keys);
    float heaviest[kTileRows];
    for (int r = 0; r < rows_; ++r) heaviest[r] = Weigh(r, count, runs[r]);
    if constexpr (kRounded) {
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

  // Turns a query's products into scores, and returns the largest.
  float Score(int r, Range keys) {
    const Query& query = queries_[r];
    const int count = keys.end - keys.begin;
    const Range visible = Visible(query);
    const int begin = visible.begin - keys.begin;
    const int end = visible.end - keys.begin;
    const float cap = op_.soft_cap;
    const float* bias = query.bias;
    const int reach = query.bias_reach;
    const int distance = keys.begin - query.position;
    const Floats query_scale = Splat(query_scales_[r]);
    Floats largest = Splat(kHidden);
    for (int i = 0; i < count; i += kLanes) {
      Floats score = hn::Mul(LoadTotals(totals_[r] + i), query_scale);
      if (kRounded) score = hn::Mul(score, Load(key_scales_ + i));
      if (cap > 0) score = hn::Mul(Splat(cap), Tanh(hn::Div(score, Splat(cap))));
      if (bias != nullptr) {
        score = hn::Add(score, Load(bias + std::clamp(distance + i, -reach - kLanes, reach)));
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
    // Finite, so that a query that sees none of these keys gets weights of zero.
    return std::max(Largest(largest), std::numeric_limits<float>::lowest());
  }

  // Turns the scores into weights for the stored values, and returns the heaviest.
  float Weigh(int r, int count, Partial& run) {
    const Floats peak = Splat(run.largest);
    Floats sum = Zeros();
    Ints heaviest = hn::Zero(kInts);
    for (int i = 0; i < count; i += kLanes) {
      Floats weight = Exp(hn::Sub(Load(scores_[r] + i), peak));
      sum = hn::Add(sum, weight);
      if constexpr (kRounded) {
        weight = hn::Mul(weight, Load(value_scales_ + i));
        heaviest = KeepLarger(heaviest, weight);
        Store(weight, scores_[r] + i);
      } else {
        Store(weight, weights_[r] + i);
      }
    }
    run.sum = Sum(sum);
    return AsMagnitude(heaviest);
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
    const Floats old_share = Exp(Splat(total.largest - largest));
    const Floats new_share = Exp(Splat(run.largest - largest));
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
