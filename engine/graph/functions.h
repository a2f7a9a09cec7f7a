// The checked ways to add nodes to a graph. ops.h defines what each computes. Write the plain
// form: passes merge linears and fold affines, activations, residuals and rounding.
#pragma once

#include <string>
#include <vector>

#include "engine/graph/builder.h"
#include "engine/graph/scope.h"

namespace tessera {

// Rows and channels.

Value Embed(Matrix table, Value ids);
Value Embed(const Scope& s, Value ids);  // Reads "weight".
// The same rows for every item, on a grid of `extent`.
Value Constant(Builder& builder, Matrix rows, Extent extent);
// int32: each row's position in its sequence, plus `offset`.
Value Positions(Builder& builder, LayoutId layout, int offset = 0);
Value Gather(Value x, Value indices);
Value FirstRow(Value x);
Value LastRow(Value x);
// Each item's rows from `first` on, as many as `layout` has and on its grid.
Value RowsFrom(Value x, int first, LayoutId layout);
// Each item's first row, repeated over `layout`.
Value Broadcast(Value x, LayoutId layout);
Value ConcatRows(Value a, Value b);
Value ConcatChannels(Value a, Value b);
Value Slice(Value x, int first_channel, int channels);

// Linear maps.

// Reads "weight" [outputs, inputs] and, if the scope is biased, "bias".
LinearOp ReadLinear(const Scope& s, int inputs);
Value Linear(LinearOp op, Value x, std::string name = {});
Value Linear(const Scope& s, Value x);
// `op.weight` has its columns in the order (y, x, channel).
Value Conv(LinearOp op, Value x, const Window& window, std::string name = {});
// Reads PyTorch's [outputs, inputs, size, size].
Value Conv(const Scope& s, Value x, const Window& window);
Value DepthwiseConv(DepthwiseConvOp op, Value x, std::string name = {});
// Reads PyTorch's [channels, 1, size, size].
Value DepthwiseConv(const Scope& s, Value x, const Window& window);

// Grids.

Value Unfold(Value x, const Window& window);
Value MaxPool(Value x, const Window& window);
Value Resize(Value x, LayoutId layout, ResizeOp::Filter filter);

// Norms. Those with a scope read "weight" and, apart from RmsNorm, "bias".

Value Norm(NormOp op, Value x, std::string name = {});
Value LayerNorm(const Scope& s, Value x, float epsilon);
Value RmsNorm(const Scope& s, Value x, float epsilon);
Value GroupNorm(const Scope& s, Value x, int groups, float epsilon);
// Also reads "running_mean" and "running_var".
AffineOp ReadBatchNorm(const Scope& s, int channels, float epsilon);
Value BatchNorm(const Scope& s, Value x, float epsilon);

// Arithmetic.

// An empty `shift` is zero.
Value Affine(Value x, std::vector<float> scale, std::vector<float> shift = {});
Value Activate(Value x, Activation activation);
Value operator+(Value a, Value b);
Value operator*(Value a, Value b);
Value operator*(Value x, float factor);
Value Mean(Value x);
Value Softmax(Value x, Span span);

// Attention.

Value Rope(Value x, Value angles, int head_dim);

struct KeysAndValues {
  Value keys;
  Value values;
};

struct AttentionOptions {
  int head_dim = 0;
  std::optional<float> scale;  // 1 / sqrt(head_dim) unless set.
  bool causal = false;
  int window = 0;
  float soft_cap = 0;
  std::vector<float> relative_bias;
};

// Appends to layer `layer` of `cache`, and returns where.
CacheSlot WriteCache(int cache, int layer, const KeysAndValues& kv, int head_dim);
Value Attention(Value queries, const KeysAndValues& kv, AttentionOptions options);
Value Attention(Value queries, const CacheSlot& cached, AttentionOptions options);

}  // namespace tessera
