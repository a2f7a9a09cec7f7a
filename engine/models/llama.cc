// Llama (Touvron et al., 2023): a pre-norm decoder with rotary positions, grouped key and value
// heads and a gated MLP.

#include "engine/layers/activations.h"
#include "engine/layers/rope.h"
#include "engine/layers/transformer.h"
#include "engine/layers/vocabulary.h"
#include "engine/models/text_model.h"

namespace tessera {
namespace {

struct LlamaConfig {
  int layers;
  RopeConfig rope;
  Activation activation;
  float epsilon;
  bool attention_bias;
  bool mlp_bias;
  bool cached;  // A classifier sees its whole text at once, and needs no cache.
};

LlamaConfig ReadConfig(const Config& config, Value x, bool cached) {
  if (!config.Bool("is_causal", true)) config.Refuse("is_causal");
  const int head_dim = config.Has("head_dim") ? config.Size("head_dim")
                                              : HeadDim(x, config.Size("num_attention_heads", 32));
  return {.layers = config.Size("num_hidden_layers", 32),
          .rope = ReadRopeConfig(config, head_dim),
          .activation = ReadActivation(config, "hidden_act", "silu"),
          .epsilon = ReadEpsilon(config, "rms_norm_eps", 1e-6),
          .attention_bias = config.Bool("attention_bias", false),
          .mlp_bias = config.Bool("mlp_bias", false),
          .cached = cached};
}

Value SelfAttention(const Scope& s, const LlamaConfig& c, int layer, Value x, Value angles) {
  const int head_dim = c.rope.head_dim;
  const Value q = Rope(Linear(s / "q_proj", x), angles, head_dim);
  const KeysAndValues kv = {.keys = Rope(Linear(s / "k_proj", x), angles, head_dim),
                            .values = Linear(s / "v_proj", x)};
  const AttentionOptions options = {.head_dim = head_dim, .causal = true};
  x = c.cached ? Attention(q, WriteCache(kSelfCache, layer, kv, head_dim), options)
               : Attention(q, kv, options);
  return Linear(s / "o_proj", x);
}

Value Block(const Scope& s, const LlamaConfig& c, int layer, Value x, Value angles) {
  Value h = RmsNorm(s / "input_layernorm", x, c.epsilon);
  x = x + SelfAttention(s.Biased(c.attention_bias) / "self_attn", c, layer, h, angles);
  h = RmsNorm(s / "post_attention_layernorm", x, c.epsilon);
  return x + GatedMlp(s.Biased(c.mlp_bias) / "mlp", "gate_proj", {"up_proj", "down_proj"}, h,
                      c.activation);
}

Value Stack(const Scope& s, const LlamaConfig& c, Value x) {
  const Value angles = RopeAngles(s.builder(), x.layout(), c.rope);
  const int count = LayerCount(s / "layers", c.layers);
  for (int i = 0; i < count; ++i) x = Block(s / "layers" / i, c, i, x, angles);
  return RmsNorm(s / "norm", x, c.epsilon);
}

}  // namespace

absl::StatusOr<LanguageModel> BuildLlama(const Config& config, const Checkpoint& weights) {
  Builder builder;
  const Scope root(builder, weights);
  const Scope s = root.OptionalPrefix("model");
  const bool tied = config.Bool("tie_word_embeddings", false);
  const Matrix embedding = ReadTiedWeight(s / "embed_tokens", tied, {root / "lm_head"});
  const Matrix head = ReadTiedWeight(root / "lm_head", tied, {s / "embed_tokens"});

  const Value x = Embed(embedding, builder.Input(ElementType::kInt32, 1));
  const LlamaConfig c = ReadConfig(config, x, /*cached=*/true);
  TESSERA_ASSIGN_OR_RETURN(LanguageGraphs graphs,
                           FinishDecoder(Stack(s, c, x), embedding, {.weight = head}));
  LanguageModel model{.graphs = std::move(graphs), .max_context = c.rope.max_context};
  if (c.rope.scaling == RopeConfig::Scaling::kDynamic) model.rescales_above = c.rope.trained_length;
  return model;
}

absl::StatusOr<TextClassifier> BuildLlamaClassifier(const Config& config,
                                                    const Checkpoint& weights) {
  Builder builder;
  const Scope root(builder, weights);
  const Scope s = root.OptionalPrefix("model");
  Value x = Embed(s / "embed_tokens", builder.Input(ElementType::kInt32, 1));
  const Value last_token = builder.Input(ElementType::kInt32, 1);
  const LlamaConfig c = ReadConfig(config, x, /*cached=*/false);

  x = Linear(root.InFloat().Biased(false) / "score", Gather(Stack(s, c, x), last_token));
  TESSERA_ASSIGN_OR_RETURN(Graph graph, builder.Finish({x}));
  return TextClassifier{.graph = std::move(graph),
                        .second_input = TextClassifier::SecondInput::kLastToken,
                        .max_tokens = c.rope.max_context};
}

}  // namespace tessera
