// GPT-2 (Radford et al., 2019): a pre-norm decoder with learned positions. Its checkpoints hold
// each linear map transposed, and one map for queries, keys and values together.

#include <algorithm>
#include <cmath>
#include <memory>

#include "engine/layers/activations.h"
#include "engine/layers/transformer.h"
#include "engine/layers/vocabulary.h"
#include "engine/models/text_model.h"

namespace tessera {
namespace {

struct Gpt2Config {
  const Checkpoint& weights;
  BlockConfig block;
  bool scale_by_width;
  bool scale_by_depth;
};

// Reading one column of a stored matrix touches as much memory as reading a band of them, so each
// thread keeps the last band that it read.
Matrix Transposed(const StoredTensor& tensor, int inputs, int outputs) {
  constexpr int kBand = 32;
  const auto stored = std::make_shared<const StoredTensor>(tensor);
  return Matrix(outputs, inputs, [=](int output, std::span<float> row) {
    thread_local struct {
      std::weak_ptr<const StoredTensor> source;
      int first = 0;
      std::vector<float> values;  // [inputs, kBand]
    } band;
    const int first = output / kBand * kBand;
    if (band.first != first || band.source.lock() != stored) {
      band.source = stored;
      band.first = first;
      band.values.resize(static_cast<size_t>(inputs) * kBand);
      const size_t width = std::min(kBand, outputs - first);
      for (int64_t i = 0; i < inputs; ++i) {
        stored->Read(i * outputs + first, {&band.values[i * kBand], width});
      }
    }
    const float* column = &band.values[output - first];
    for (int64_t i = 0; i < inputs; ++i) row[i] = column[i * kBand];
  });
}

Value TransposedLinear(const Scope& s, const Gpt2Config& c, Value x) {
  const int outputs = s.ReadMatrix("weight", x.channels()).columns();
  const auto tensor = c.weights.find((s / "weight").path());
  if (tensor == c.weights.end()) s.builder().Fail(InvalidArgument(s.path(), " has no weight"));
  if (!s.builder().ok()) return x;
  return Linear({.weight = Transposed(tensor->second, x.channels(), outputs),
                 .bias = s.ReadVector("bias", outputs)},
                x, s.path());
}

Value SelfAttention(const Scope& s, const Gpt2Config& c, int layer, Value x) {
  const int width = x.channels();
  const int head_dim = HeadDim(x, c.block.heads);
  float scale = c.scale_by_width ? 1 / std::sqrt(static_cast<float>(head_dim)) : 1;
  if (c.scale_by_depth) scale /= layer + 1;

  const Value qkv = TransposedLinear(s / "c_attn", c, x);
  const CacheSlot past = WriteCache(
      kSelfCache, layer, {Slice(qkv, width, width), Slice(qkv, 2 * width, width)}, head_dim);
  x = Attention(Slice(qkv, 0, width), past, {.head_dim = head_dim, .scale = scale, .causal = true});
  return TransposedLinear(s / "c_proj", c, x);
}

Value Block(const Scope& s, const Gpt2Config& c, int layer, Value x) {
  x = Residual(s / "ln_1", c.block, x,
               [&](Value h) { return SelfAttention(s / "attn", c, layer, h); });
  return Residual(s / "ln_2", c.block, x, [&](Value h) {
    h = Activate(TransposedLinear(s / "mlp" / "c_fc", c, h), c.block.activation);
    return TransposedLinear(s / "mlp" / "c_proj", c, h);
  });
}

}  // namespace

absl::StatusOr<LanguageModel> BuildGpt2(const Config& config, const Checkpoint& weights) {
  if (config.Bool("add_cross_attention", false)) config.Refuse("add_cross_attention");
  const Gpt2Config c = {
      .weights = weights,
      .block = {.heads = config.Size("n_head", 12),
                .activation = ReadActivation(config, "activation_function", "gelu_new"),
                .epsilon = ReadEpsilon(config, "layer_norm_epsilon", 1e-5),
                .pre_norm = true},
      .scale_by_width = config.Bool("scale_attn_weights", true),
      .scale_by_depth = config.Bool("scale_attn_by_inverse_layer_idx", false)};

  Builder builder;
  const Scope root(builder, weights);
  const Scope s = root.OptionalPrefix("transformer");
  const bool tied = config.Bool("tie_word_embeddings", true);
  const Matrix embedding = ReadTiedWeight(s / "wte", tied, {root / "lm_head"});
  const Matrix head = ReadTiedWeight(root / "lm_head", tied, {s / "wte"});
  const Matrix positions = (s / "wpe").ReadMatrix("weight");

  Value x = Embed(embedding, builder.Input(ElementType::kInt32, 1));
  x = x + Embed(positions, Positions(builder, x.layout()));
  const int count = LayerCount(s / "h", config.Size("n_layer", 12));
  for (int i = 0; i < count; ++i) x = Block(s / "h" / i, c, i, x);
  x = LayerNorm(s / "ln_f", x, c.block.epsilon);

  TESSERA_ASSIGN_OR_RETURN(LanguageGraphs graphs, FinishDecoder(x, embedding, {.weight = head}));
  return LanguageModel{.graphs = std::move(graphs), .max_context = positions.rows()};
}

}  // namespace tessera
