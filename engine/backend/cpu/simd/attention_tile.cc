#include "engine/backend/cpu/simd/attention_tile.h"

#include <limits>
#include <type_traits>

#include "engine/backend/cpu/simd/activations.h"
#include "engine/backend/cpu/simd/kv_pages.h"
#include "engine/backend/cpu/simd/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
// The pitch of the per-query rows below, which hold a head or a run.
constexpr int kPitch = std::max(kMaxHeadDim, kAttentionRun) + 16;

struct Range {
  int begin;
  int end;
};

// Sums of scalars from kRows rows times kVectors vectors.
template <int kRows, int kVectors>
struct OuterProducts {
  HWY_INLINE OuterProducts() {
    TESSERA_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Zeros();
  }
  template <typename LoadVector>
  HWY_INLINE void Add(const float* scalars, const LoadVector& load) {
    Floats vectors[kVectors];
    TESSERA_UNROLL
    for (int v = 0; v < kVectors; ++v) vectors[v] = load(v);
    TESSERA_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Floats scalar = Splat(scalars[r * kPitch]);
      TESSERA_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(scalar, vectors[v], sums[r][v]);
    }
  }
  HWY_INLINE void StoreTo(float* rows) const {
    TESSERA_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TESSERA_UNROLL
      for (int v = 0; v < kVectors; ++v) Store(sums[r][v], rows + r * kPitch + v * kLanes);
    }
  }

  Floats sums[kRows][kVectors];
};

// Products of the queries with kVectors vectors of keys, from position `first` on.
template <typename T, int kRows, int kVectors>
HWY_NOINLINE void ScoreTile(const float* queries, int head_dim, const HeadPages& pages, int first,
                            float* scores) {
  const T* keys[kVectors];
  TESSERA_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const unsigned position = first + v * kLanes;
    keys[v] =
        reinterpret_cast<const T*>(pages.Keys(position / kPageTokens)) + position % kPageTokens;
  }
  OuterProducts<kRows, kVectors> products;
  for (ptrdiff_t c = 0; c < head_dim; ++c) {
    products.Add(queries + c, [&](int v) { return Load(keys[v] + c * kPageTokens); });
  }
  products.StoreTo(scores);
}

// Weighted sums of kVectors vectors of the values, from `channel` on. `keys` starts on a page.
template <typename T, int kRows, int kVectors>
HWY_NOINLINE void ValueTile(const float* weights, Range keys, const HeadPages& pages, int pitch,
                            int channel, float* sums) {
  OuterProducts<kRows, kVectors> products;
  for (int first = keys.begin; first < keys.end; first += kPageTokens) {
    const T* value = reinterpret_cast<const T*>(pages.Values(first / kPageTokens)) + channel;
    for (const float* end = weights + std::min(kPageTokens, keys.end - first); weights < end;
         ++weights, value += pitch) {
      products.Add(weights, [&](int v) { return Load(value + v * kLanes); });
    }
  }
  products.StoreTo(sums);
}

template <typename T>
class TileAttention {
 public:
  TileAttention(const AttentionOp& op, const HeadPages& pages, std::span<const Query> queries)
      : op_(op), pages_(pages), queries_(queries), rows_(static_cast<int>(queries.size())) {}

  void Run() {
    for (int r = 0; r < rows_; ++r) {
      float* query = scaled_queries_[r];
      ForEachVector(op_.head_dim, [query, from = queries_[r].values, scale = op_.scale](auto at) {
        at.Store(hn::Mul(at.Load(from), Splat(scale)), query);
      });
      if (kRounded) RotateRow(query, query, op_.head_dim);
      total_[r] = {};
    }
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
      if (kRounded) UnrotateRow(result, op_.value_dim);
    }
  }

 private:
  static constexpr bool kRounded = std::is_same_v<T, int8_t>;

  // The softmax statistics of some keys. A sum of 0 means that there were none.
  struct Partial {
    float largest = kHidden;
    float sum = 0;
  };

  Range Visible(const Query& query) const {
    if (!op_.causal) return {0, pages_.length};
    return {op_.window > 0 ? std::max(0, query.position + 1 - op_.window) : 0, query.position + 1};
  }

  template <typename Body>
  HWY_INLINE void WithTileShape(int columns, const Body& body) const {
    WithCount<kTileRows>(rows_, [&]<int kRows>() {
      WithCount<kTileVectors>(DivideUp(columns, kLanes),
                              [&]<int kVectors>() { body.template operator()<kRows, kVectors>(); });
    });
  }

  void AddRun(Range keys) {
    for (int first = keys.begin; first < keys.end; first += kTileColumns) {
      WithTileShape(keys.end - first, [&]<int kRows, int kVectors>() {
        ScoreTile<T, kRows, kVectors>(scaled_queries_[0], op_.head_dim, pages_, first,
                                      &weights_[0][first - keys.begin]);
      });
    }
    if (kRounded) GatherScales(keys);
    Partial partials[kTileRows];
    for (int r = 0; r < rows_; ++r) partials[r] = Weigh(queries_[r], keys, weights_[r]);
    for (int channel = 0; channel < op_.value_dim; channel += kTileColumns) {
      WithTileShape(op_.value_dim - channel, [&]<int kRows, int kVectors>() {
        ValueTile<T, kRows, kVectors>(weights_[0], keys, pages_, PaddedDim(op_.value_dim), channel,
                                      &run_sums_[0][channel]);
      });
    }
    for (int r = 0; r < rows_; ++r) Fold(partials[r], run_sums_[r], total_[r], queries_[r].result);
  }

  void GatherScales(Range keys) {
    const size_t offset = ScalesOffset(op_.head_dim);
    constexpr size_t kBytes = kPageTokens * sizeof(float);
    for (int first = keys.begin; first < keys.end; first += kPageTokens) {
      const int page = first / kPageTokens;
      std::memcpy(key_scales_ + first - keys.begin, pages_.Keys(page) + offset, kBytes);
      std::memcpy(value_scales_ + first - keys.begin, pages_.Values(page) + offset, kBytes);
    }
  }

  // Turns one query's products into the weights of its values.
  Partial Weigh(const Query& query, Range keys, float* row) const {
    const int count = keys.end - keys.begin;
    const Range visible = Visible(query);
    const int begin = std::max(visible.begin - keys.begin, 0);
    const int end = std::min(visible.end - keys.begin, count);
    if (begin >= end) {
      std::fill_n(row, count, 0.0F);
      return {};
    }
    const float cap = op_.soft_cap;
    const float* bias = query.bias;
    const int reach = bias == nullptr ? 0 : op_.bias_reach();
    const int distance = keys.begin - query.position;
    Floats largest = Splat(kHidden);
    for (int i = 0; i < count; i += kLanes) {
      Floats score = Load(row + i);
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
      Store(score, row + i);
    }
    const float peak = Largest(largest);
    Floats sum = Zeros();
    for (int i = 0; i < count; i += kLanes) {
      const Floats weight = Exp(hn::Sub(Load(row + i), Splat(peak)));
      sum = hn::Add(sum, weight);
      // Lanes past `count` may get a stale scale, but nothing reads them.
      Store(kRounded ? hn::Mul(weight, Load(value_scales_ + i)) : weight, row + i);
    }
    return {peak, Sum(sum)};
  }

  void Fold(const Partial& run, const float* run_sums, Partial& total, float* sums) const {
    if (run.sum == 0) return;
    if (total.sum == 0) {
      ForEachVector(op_.value_dim, [=](auto at) { at.Store(at.Load(run_sums), sums); });
      total = run;
      return;
    }
    const float largest = std::max(total.largest, run.largest);
    const Floats old_share = Exp(Splat(total.largest - largest));
    const Floats new_share = Exp(Splat(run.largest - largest));
    ForEachVector(op_.value_dim, [=](auto at) {
      at.Store(hn::MulAdd(at.Load(run_sums), new_share, hn::Mul(at.Load(sums), old_share)), sums);
    });
    total = {largest, total.sum * hn::GetLane(old_share) + run.sum * hn::GetLane(new_share)};
  }

  alignas(64) float scaled_queries_[kTileRows][kPitch];
  alignas(64) float weights_[kTileRows][kPitch];
  alignas(64) float run_sums_[kTileRows][kPitch];
  alignas(64) float key_scales_[kAttentionRun];
  alignas(64) float value_scales_[kAttentionRun];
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
  if (pages.type == ElementType::kInt8) {
    TileAttention<int8_t>(op, pages, queries).Run();
  } else {
    TileAttention<float>(op, pages, queries).Run();
  }
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
