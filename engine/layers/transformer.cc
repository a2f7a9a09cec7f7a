#include "engine/layers/transformer.h"

#include <utility>

namespace tessera {
namespace {

KeysAndValues ProjectKeysAndValues(const Scope& s, const AttentionNames& names, Value keys,
                                   Value values) {
  return {.keys = Linear(s / names.key, keys), .values = Linear(s / names.value, values)};
}

}  // namespace

int LayerCount(const Scope& layers, int configured) {
  for (int i = 0; i < configured; ++i) {
    if (layers.Has(Cat(i))) continue;
    layers.builder().Fail(InvalidArgument("the config asks for ", configured,
                                          " layers, but the checkpoint has no ",
                                          (layers / i).path()));
    return 0;
  }
  return configured;
}

int HeadDim(Value x, int heads) {
  if (heads > 0 && x.channels() >= heads && x.channels() % heads == 0) return x.channels() / heads;
  x.builder->Fail(
      InvalidArgument("a width of ", x.channels(), " does not divide into ", heads, " heads"));
  return 1;
}

float ReadEpsilon(const Config& config, std::string_view key, double fallback) {
  const double epsilon = config.Float(key, fallback);
  if (epsilon < 0 || epsilon > 1) config.Refuse(key, "it must be from 0 to 1");
  return epsilon;
}

Value MultiHeadAttention(const Scope& s, const AttentionNames& names, Value queries, Value keys,
                         Value values, AttentionOptions options) {
  const Value q = Linear(s / names.query, queries);
  const KeysAndValues kv = ProjectKeysAndValues(s, names, keys, values);
  return Linear(s / names.output, Attention(q, kv, std::move(options)));
}

Value CausalSelfAttention(const Scope& s, const AttentionNames& names, Value x, int layer,
                          AttentionOptions options) {
  const Value q = Linear(s / names.query, x);
  const CacheSlot past =
      WriteCache(kSelfCache, layer, ProjectKeysAndValues(s, names, x, x), options.head_dim);
  options.causal = true;
  return Linear(s / names.output, Attention(q, past, std::move(options)));
}

CacheSlot WriteCrossCache(const Scope& s, const AttentionNames& names, Value encoded, int layer,
                          int head_dim) {
  return WriteCache(kCrossCache, layer, ProjectKeysAndValues(s, names, encoded, encoded), head_dim);
}

Value CrossAttention(const Scope& s, const AttentionNames& names, Value x, const CacheSlot& encoded,
                     AttentionOptions options) {
  const Value q = Linear(s / names.query, x);
  return Linear(s / names.output, Attention(q, encoded, std::move(options)));
}

Value Mlp(const Scope& s, const MlpNames& names, Value x, Activation activation) {
  return Linear(s / names.down, Activate(Linear(s / names.up, x), activation));
}

Value GatedMlp(const Scope& s, std::string_view gate, const MlpNames& names, Value x,
               Activation activation) {
  const Value opening = Activate(Linear(s / gate, x), activation);
  return Linear(s / names.down, opening * Linear(s / names.up, x));
}

Value Residual(const Scope& norm, const BlockConfig& block, Value x,
               absl::FunctionRef<Value(Value)> branch) {
  if (block.pre_norm) return x + branch(LayerNorm(norm, x, block.epsilon));
  return LayerNorm(norm, x + branch(x), block.epsilon);
}

Value EncoderBlock(const Scope& s, const BlockNames& names, const BlockConfig& block, Value x,
                   std::optional<Value> positions) {
  x = Residual(s / names.attention_norm, block, x, [&](Value h) {
    const Value placed = positions ? h + *positions : h;
    return MultiHeadAttention(s / names.attention, names.projections, placed, placed, h,
                              {.head_dim = HeadDim(h, block.heads)});
  });
  return Residual(s / names.mlp_norm, block, x,
                  [&](Value h) { return Mlp(s, names.mlp, h, block.activation); });
}

}  // namespace tessera
