// T5 (Raffel et al., 2020): a pre-norm encoder-decoder with no biases, whose only sense of position
// is a learned bias on attention scores, by buckets of distance. Version 1.1 gates the MLP.

#include <algorithm>
#include <cmath>

#include "engine/layers/activations.h"
#include "engine/layers/transformer.h"
#include "engine/layers/vocabulary.h"
#include "engine/models/text_model.h"

namespace tessera {
namespace {

constexpr AttentionNames kProjections = {"q", "k", "v", "o"};
constexpr int kMaxDistance = 4096;  // Bounds the table of biases.

struct T5Config {
  int head_dim;
  int max_distance;
  float epsilon;
  bool gated;
  Activation activation;
};

T5Config ReadConfig(const Config& config) {
  T5Config c = {.head_dim = config.Size("d_kv", 64),
                .max_distance = config.Size("relative_attention_max_distance", 128),
                .epsilon = ReadEpsilon(config, "layer_norm_epsilon", 1e-6)};
  if (c.max_distance > kMaxDistance) {
    config.Refuse("relative_attention_max_distance", Cat("the limit is ", kMaxDistance));
  }
  constexpr std::string_view kGated = "gated-";
  std::string name = config.String("feed_forward_proj", "relu");
  if (name == "gated-gelu") name = "gated-gelu_new";
  c.gated = config.Bool("is_gated_act", name.starts_with(kGated));
  if (name.starts_with(kGated)) name.erase(0, kGated.size());
  if (!ActivationNamed(name)) config.Refuse("feed_forward_proj");
  c.activation = ReadActivation(config, "dense_act_fn", name);
  return c;
}

// Half of the buckets hold one distance each, and the rest grow geometrically. In float32, since
// that decides the distances on a boundary.
int Bucket(int distance, int buckets, int max_distance) {
  const int exact = buckets / 2;
  if (distance < exact) return distance;
  const float share = std::log(static_cast<float>(distance) / exact) /
                      static_cast<float>(std::log(static_cast<double>(max_distance) / exact));
  return std::min(exact + static_cast<int>(share * (buckets - exact)), buckets - 1);
}

// Every layer of a stack uses the biases of its first.
AttentionOptions SelfAttentionOptions(const Scope& stack, const T5Config& c, bool causal) {
  AttentionOptions options = {.head_dim = c.head_dim, .scale = 1};
  const Scope s = stack / "block.0.layer.0.SelfAttention.relative_attention_bias";
  const Matrix table = s.ReadMatrix("weight");                   // [buckets, heads]
  const int buckets = causal ? table.rows() : table.rows() / 2;  // In each direction.
  if (buckets < 2 || buckets / 2 >= c.max_distance) {
    s.builder().Fail(InvalidArgument(s.path(), " has ", table.rows(),
                                     " buckets, which do not fit relative_attention_max_distance ",
                                     c.max_distance));
    return options;
  }
  const std::vector<float> biases = table.ReadAll();
  for (int head = 0; head < table.columns(); ++head) {
    for (int ahead = -c.max_distance; ahead <= c.max_distance; ++ahead) {
      const int first = ahead > 0 && !causal ? buckets : 0;
      const int bucket = first + Bucket(std::abs(ahead), buckets, c.max_distance);
      options.relative_bias.push_back(biases[bucket * table.columns() + head]);
    }
  }
  return options;
}

Value FeedForward(const Scope& s, const T5Config& c, Value x) {
  const Scope mlp = s / "DenseReluDense";
  const Value h = RmsNorm(s / "layer_norm", x, c.epsilon);
  return x + (c.gated ? GatedMlp(mlp, "wi_0", {"wi_1", "wo"}, h, c.activation)
                      : Mlp(mlp, {"wi", "wo"}, h, c.activation));
}

Value Encode(const Scope& stack, const T5Config& c, int layers, Value x) {
  const AttentionOptions self = SelfAttentionOptions(stack, c, /*causal=*/false);
  for (int i = 0; i < layers; ++i) {
    const Scope s = stack / "block" / i / "layer";
    const Value h = RmsNorm(s / 0 / "layer_norm", x, c.epsilon);
    x = x + MultiHeadAttention(s / 0 / "SelfAttention", kProjections, h, h, h, self);
    x = FeedForward(s / 1, c, x);
  }
  return RmsNorm(stack / "final_layer_norm", x, c.epsilon);
}

Value Decode(const Scope& stack, const T5Config& c, std::span<const CacheSlot> encoded, Value x) {
  const AttentionOptions self = SelfAttentionOptions(stack, c, /*causal=*/true);
  for (int i = 0; i < encoded.size(); ++i) {
    const Scope s = stack / "block" / i / "layer";
    Value h = RmsNorm(s / 0 / "layer_norm", x, c.epsilon);
    x = x + CausalSelfAttention(s / 0 / "SelfAttention", kProjections, h, i, self);
    h = RmsNorm(s / 1 / "layer_norm", x, c.epsilon);
    x = x + CrossAttention(s / 1 / "EncDecAttention", kProjections, h, encoded[i],
                           {.head_dim = c.head_dim, .scale = 1});
    x = FeedForward(s / 2, c, x);
  }
  return RmsNorm(stack / "final_layer_norm", x, c.epsilon);
}

}  // namespace

absl::StatusOr<LanguageModel> BuildT5(const Config& config, const Checkpoint& weights) {
  const T5Config c = ReadConfig(config);
  const int encoder_layers = config.Size("num_layers", 6);
  const bool tied = config.Bool("tie_word_embeddings", true);
  TESSERA_RETURN_IF_ERROR(config.status());
  // The two stacks share their embedding whether or not the head does.
  const auto embedding_of = [&](const Scope& root, std::string_view stack) {
    return ReadTiedWeight(root / stack / "embed_tokens", /*tied=*/true,
                          {root / "shared", root / "encoder.embed_tokens",
                           root / "decoder.embed_tokens", root / (tied ? "lm_head" : "shared")});
  };

  Builder encoder;
  Scope root = Scope(encoder, weights).Biased(false);
  Value x = Embed(embedding_of(root, "encoder"), encoder.Input(ElementType::kInt32, 1));
  x = Encode(root / "encoder", c, LayerCount(root / "encoder.block", encoder_layers), x);
  const Scope blocks = root / "decoder.block";
  std::vector<CacheSlot> encoded(
      LayerCount(blocks, config.Size("num_decoder_layers", encoder_layers)));
  for (int i = 0; i < encoded.size(); ++i) {
    encoded[i] =
        WriteCrossCache(blocks / i / "layer.1.EncDecAttention", kProjections, x, i, c.head_dim);
  }
  TESSERA_ASSIGN_OR_RETURN(Graph encoder_graph, encoder.Finish({}));

  Builder decoder;
  root = Scope(decoder, weights).Biased(false);
  const Matrix embedding = embedding_of(root, "decoder");
  x = Decode(root / "decoder", c, encoded, Embed(embedding, decoder.Input(ElementType::kInt32, 1)));
  if (config.Bool("scale_decoder_outputs", tied)) x = x * (1 / std::sqrt(1.0f * x.channels()));
  const Matrix head =
      tied && !root.Has("lm_head") ? embedding : (root / "lm_head").ReadMatrix("weight");
  TESSERA_ASSIGN_OR_RETURN(LanguageGraphs graphs, FinishDecoder(x, embedding, {.weight = head}));
  graphs.encoder = std::move(encoder_graph);

  // Relative positions have no limit of their own, so this is the length that T5 was trained on.
  const int positions = config.Size("n_positions", 512);
  return LanguageModel{.graphs = std::move(graphs),
                       .max_source_tokens = positions,
                       .max_context = positions,
                       .languages = LanguageModel::Languages::kTaskPrefix};
}

}  // namespace tessera
