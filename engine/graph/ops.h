// The operations of a graph. Operands and results are float32 [rows, channels] unless stated, and
// no operation lets one item see another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "engine/base/tensor.h"
#include "engine/graph/kv_layout.h"
#include "engine/graph/layout.h"
#include "engine/graph/matrix.h"

namespace tessera {

enum class Activation : uint8_t { kNone, kRelu, kGelu, kGeluTanh, kSilu, kSigmoid, kTanh };

// What the host knows of an item when it computes an input for it.
struct ItemContext {
  Extent extent;                    // In the layout of the value being computed.
  std::span<const Extent> extents;  // In every layout.
  int first_position = 0;           // Of the item's first token in its sequence.
  int prompt_length = 0;
};

// Written by the host before a run, so back ends have no kernel for it.
struct InputOp {
  int index = -1;  // Which of the item's inputs to copy, unless `compute` is set.
  std::function<void(const ItemContext& item, void* rows)> compute;
};

// (ids: int32) -> those rows of the table. The runner refuses ids outside it.
struct EmbedOp {
  Matrix table;
};

// (x, indices: int32) -> those rows of x, counted from the first row of the same item.
struct GatherOp {};

// (a, b) -> each item's rows of a, then of b; or each row's channels of a, then of b.
struct ConcatOp {
  enum class Axis : uint8_t { kRows, kChannels };
  Axis axis;
};

// (x) -> each window's values as one row, in the order (y, x, channel).
struct UnfoldOp {
  Window window;
};

// (x) -> int8, rounded as the node's `quantization` says.
struct QuantizeOp {};

// (x[, residual]) -> activation(x * weight^T + bias + residual). A residual of one channel is added
// to every channel. If x is int8, the weight is rounded to match it: see quantization.h.
struct LinearOp {
  Matrix weight;            // [outputs, inputs]
  std::vector<float> bias;  // One per output, or empty.
  Activation activation = Activation::kNone;
  bool keep_float = false;  // Too sensitive for int8.
};

// (x[, residual]) -> `linear` applied to what UnfoldOp would give.
struct ConvOp {
  LinearOp linear;
  Window window;
  // x stays float32, and the back end brings it and the weight to int8 in a way of its own.
  bool rounds_own_input = false;
};

// (x) -> activation(each channel convolved with its own filter + bias).
struct DepthwiseConvOp {
  std::vector<float> weight;  // [taps, channels]
  std::vector<float> bias;    // One per channel.
  Window window;
  Activation activation = Activation::kNone;
};

// (x) -> the maximum over each window. Padding is ignored.
struct MaxPoolOp {
  Window window;
};

// (x[, residual]) -> residual + x on the grid of the result's layout, as PyTorch's interpolate
// gives it with align_corners=False and no antialiasing.
struct ResizeOp {
  enum class Filter : uint8_t { kNearest, kBilinear, kBicubic };
  Filter filter;
};

// What one statistic covers: a row, or all the rows of an item.
enum class Span : uint8_t { kRow, kItem };

// (x) -> (x - mean) / sqrt(variance + epsilon) * gain + bias, for each of `groups` equal runs of
// channels. A norm over rows may have an int8 result, with Quantization::kRotatedRows.
struct NormOp {
  bool centered = true;  // False gives RMS norm.
  Span span = Span::kRow;
  int groups = 1;
  float epsilon = 0;
  std::vector<float> gain;  // One per channel.
  std::vector<float> bias;  // One per channel, or empty.
};

// (x) -> x * scale + shift, with one of each per channel.
struct AffineOp {
  std::vector<float> scale;
  std::vector<float> shift;
};

struct UnaryOp {
  Activation activation;
};

// (a, b) -> activation(gate(a) + b) or activation(gate(a) * b). May have an int8 result, with
// Quantization::kRotatedRows.
struct BinaryOp {
  enum class Kind : uint8_t { kAdd, kMultiply };
  Kind kind;
  Activation gate = Activation::kNone;
  Activation activation = Activation::kNone;
};

// (x) -> one row per item: the mean of its rows.
struct MeanOp {};

// (x) -> softmax over all channels of each span.
struct SoftmaxOp {
  Span span;
};

// (x, angles) -> x with channels i and i + n of each head turned by angle i, where a row of
// `angles` is n cosines, then n sines. Channels from 2n on are copied.
struct RopeOp {
  int head_dim;
};

// (keys, values) -> nothing. An item's rows become the last positions of its cache.
struct KvWriteOp {
  CacheSlot slot;
};

// (queries, keys, values), or (queries) with a cache -> [query rows, heads * value_dim].
// An item's queries are at the last positions of its keys. The score of a pair is
// cap(scale * q.k) + bias. Each run of kAttentionRun key positions gives an independent partial
// result, and partials fold left to right, so a row's result does not depend on its neighbours.
struct AttentionOp {
  int heads;
  int kv_heads;  // Divides `heads`.
  int head_dim;
  int value_dim;
  float scale;
  bool causal = false;
  int window = 0;      // If positive, a causal query sees only this many keys, its own included.
  float soft_cap = 0;  // If positive, cap(s) = soft_cap * tanh(s / soft_cap).
  // [heads, 2 * reach + 1] by key position minus query position, clamped to +-reach. Or empty.
  std::vector<float> relative_bias;
  std::optional<CacheSlot> cache;
  bool allow_half = false;  // Whether a back end may round operands to 16 bits.

  int bias_reach() const { return static_cast<int>(relative_bias.size()) / heads / 2; }
};

inline constexpr int kAttentionRun = 256;
inline constexpr int kMaxHeadDim = 256;

using Op = std::variant<InputOp, EmbedOp, GatherOp, ConcatOp, UnfoldOp, QuantizeOp, LinearOp,
                        ConvOp, DepthwiseConvOp, MaxPoolOp, ResizeOp, NormOp, AffineOp, UnaryOp,
                        BinaryOp, MeanOp, SoftmaxOp, RopeOp, KvWriteOp, AttentionOp>;

// Parts that several kinds of op have, or null. `AnyOp` is Op or const Op.

template <typename AnyOp>
auto* LinearOf(AnyOp& op) {
  auto* conv = std::get_if<ConvOp>(&op);
  return conv != nullptr ? &conv->linear : std::get_if<LinearOp>(&op);
}

// Whether a second operand, if the op has one, is added to its result.
inline bool TakesResidual(const Op& op) {
  return LinearOf(op) != nullptr || std::holds_alternative<ResizeOp>(op);
}

// The activation that the op applies last.
template <typename AnyOp>
auto ResultActivation(AnyOp& op) -> decltype(&LinearOf(op)->activation) {
  if (auto* linear = LinearOf(op)) return &linear->activation;
  if (auto* depthwise = std::get_if<DepthwiseConvOp>(&op)) return &depthwise->activation;
  if (auto* binary = std::get_if<BinaryOp>(&op)) return &binary->activation;
  if (auto* unary = std::get_if<UnaryOp>(&op)) return &unary->activation;
  return nullptr;
}

template <typename AnyOp>
auto SlotOf(AnyOp& op) -> decltype(&std::get_if<KvWriteOp>(&op)->slot) {
  if (auto* write = std::get_if<KvWriteOp>(&op)) return &write->slot;
  auto* attention = std::get_if<AttentionOp>(&op);
  return attention != nullptr && attention->cache ? &*attention->cache : nullptr;
}

}  // namespace tessera
