// GPT-2 (Radford et al., 2019): a pre-norm decoder with learned positions. Its checkpoints hold
// each linear map transposed, and one map for queries, keys and values together.

#include <cmath>
#include <memory>
#include <numeric>

#include "engine/layers/activations.h"
#include "engine/layers/transformer.h"
#include "engine/layers/vocabulary.h"
#include "engine/models/text_model.h"

namespace tessera {
namespace {

struct Gpt2Config {
  BlockConfig block;
  bool scale_by_width;
  bool scale_by_depth;
};

// The transpose of "weight". Reading one column would touch as much memory as reading a band of
// them, so each thread keeps the last band that it read.
Matrix ReadTransposed(const Scope& s, int inputs) {
  const int outputs = s.ReadMatrix("weight", inputs).columns();
  const int width = std::gcd(outputs, 32);
  const auto pieces = std::make_shared<const Matrix>(s.ReadMatrix("weight", Scope::kAny, width));
  return Matrix(outputs, inputs, [=](int output, std::span<float> row) {
    thread_local struct {
      std::weak_ptr<const Matrix> source;
      int index = 0;
      std::vector<float> values;  // [inputs, width]
    } band;
    if (band.index != output / width || band.source.lock() != pieces) {
      band.source = pieces;
      band.index = output / width;
      band.values.resize(static_cast<size_t>(inputs) * width);
      for (int i = 0; i < inputs; ++i) {
        pieces->ReadRow(i * (outputs / width) + band.index,
                        std::span(band.values).subspan(i * width));
      }
    }
    const float* column = &band.values[output % width];
    for (int i = 0; i < inputs; ++i) row[i] = column[i * width];
  });
}

Value TransposedLinear(const Scope& s, Value x) {
  const Matrix weight = ReadTransposed(s, x.channels());
  return Linear({.weight = weight, .bias = s.ReadVector("bias", weight.rows())}, x, s.path());
}

Value SelfAttention(const Scope& s, const Gpt2Config& c, int layer, Value x) {
  const int width = x.channels();
  const int head_dim = HeadDim(x, c.block.heads);
  float scale = c.scale_by_width ? 1 / std::sqrt(static_cast<float>(head_dim)) : 1;
  if (c.scale_by_depth) scale /= layer + 1;

  const Value qkv = TransposedLinear(s / "c_attn", x);
  const CacheSlot past = WriteCache(
      kSelfCache, layer, {Slice(qkv, width, width), Slice(qkv, 2 * width, width)}, head_dim);
  x = Attention(Slice(qkv, 0, width), past, {.head_dim = head_dim, .scale = scale, .causal = true});
  return TransposedLinear(s / "c_proj", x);
}

Value Block(const Scope& s, const Gpt2Config& c, int layer, Value x) {
  x = Residual(s / "ln_1", c.block, x,
               [&](Value h) { return SelfAttention(s / "attn", c, layer, h); });
  return Residual(s / "ln_2", c.block, x, [&](Value h) {
    h = Activate(TransposedLinear(s / "mlp" / "c_fc", h), c.block.activation);
    return TransposedLinear(s / "mlp" / "c_proj", h);
  });
}

}  // namespace

absl::StatusOr<LanguageModel> BuildGpt2(const Config& config, const Checkpoint& weights) {
  if (config.Bool("add_cross_attention", false)) config.Refuse("add_cross_attention");
  const Gpt2Config c = {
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
