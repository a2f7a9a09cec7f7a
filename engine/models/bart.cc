// BART (Lewis et al., 2020) and Marian (Junczys-Dowmunt et al., 2018): the original post-norm
// encoder-decoder, with learned and sinusoidal positions. mBART (Liu et al., 2020) and Pegasus
// (Zhang et al., 2020) are their pre-norm forms.

#include <cmath>

#include "engine/layers/activations.h"
#include "engine/layers/transformer.h"
#include "engine/layers/vocabulary.h"
#include "engine/models/text_model.h"

namespace tessera {
namespace {

struct Family {
  bool pre_norm = false;           // Each stack then ends with a norm.
  bool learned_positions = false;  // The embeddings then have a norm.
  LanguageModel::Languages languages = LanguageModel::Languages::kNone;
};

// Each row holds its sines, then its cosines.
Matrix Sinusoids(int positions, int width) {
  return Matrix(positions, width, [width](int position, std::span<float> row) {
    const int sines = (width + 1) / 2;
    for (int i = 0; i < sines; ++i) {
      const double angle = position / std::pow(10000.0, 2.0 * i / width);
      row[i] = std::sin(angle);
      if (sines + i < width) row[sines + i] = std::cos(angle);
    }
  });
}

// What the encoder and the decoder have in common.
struct Stack {
  Stack(const Config& config, const Family& family, const Scope& root, std::string_view side);

  Value Embeddings() const;
  Value FinalNorm(Value x) const {
    return block.pre_norm ? LayerNorm(s / "layer_norm", x, block.epsilon) : x;
  }

  Scope s;
  BlockConfig block;
  int layers;
  bool embedding_norm;
  bool scale_embedding;
  Matrix embedding;
  Matrix positions;
};

Stack::Stack(const Config& config, const Family& family, const Scope& root, std::string_view side)
    : s(root.OptionalPrefix("model") / side),
      block{.heads = config.Size(Cat(side, "_attention_heads"), 16),
            .activation = ReadActivation(config, "activation_function", "gelu"),
            .pre_norm = family.pre_norm},
      layers(LayerCount(s / "layers", config.Size(Cat(side, "_layers"), 12))),
      embedding_norm(family.learned_positions),
      scale_embedding(config.Bool("scale_embedding", false)) {
  // transformers ignores this old key, and would misread a checkpoint that means it.
  if (!family.pre_norm && config.Bool("normalize_before", false) && s.Has("layer_norm")) {
    config.Refuse("normalize_before", "this architecture is post-norm");
  }
  const Scope model = root.OptionalPrefix("model");
  const bool tied = config.Bool("tie_word_embeddings", true);
  if (config.Bool("share_encoder_decoder_embeddings", true)) {
    embedding = ReadTiedWeight(s / "embed_tokens", /*tied=*/true,
                               {model / "shared", model / "encoder.embed_tokens",
                                model / "decoder.embed_tokens", tied ? root / "lm_head" : s});
  } else {
    embedding = ReadTiedWeight(s / "embed_tokens", tied && side == "decoder", {root / "lm_head"});
  }

  if (family.learned_positions || s.Has("embed_positions")) {
    const int unused = family.learned_positions ? 2 : 0;  // Left over from fairseq's padding.
    positions = (s / "embed_positions").ReadMatrix("weight");
    if (positions.rows() > unused) {
      positions = positions.Rows(unused, positions.rows() - unused);
    } else {
      s.builder().Fail(InvalidArgument(s.path(), ".embed_positions holds no position"));
    }
  } else {
    constexpr int kMaxSinusoids = 16384;  // Bounds a table that the checkpoint does not.
    const int count = config.Size("max_position_embeddings", 1024);
    if (count > kMaxSinusoids) {
      config.Refuse("max_position_embeddings", Cat("the limit is ", kMaxSinusoids));
    }
    positions = Sinusoids(count, embedding.columns());
  }
}

Value Stack::Embeddings() const {
  Value x = Embed(embedding, s.builder().Input(ElementType::kInt32, 1));
  if (scale_embedding) x = x * std::sqrt(static_cast<float>(x.channels()));
  x = x + Embed(positions, Positions(s.builder(), x.layout()));
  return embedding_norm ? LayerNorm(s / "layernorm_embedding", x, block.epsilon) : x;
}

Value DecoderBlock(const Scope& s, const BlockConfig& block, const CacheSlot& encoded, Value x) {
  const AttentionOptions options = {.head_dim = encoded.head_dim};
  x = Residual(s / "self_attn_layer_norm", block, x, [&](Value h) {
    return CausalSelfAttention(s / "self_attn", {}, h, encoded.layer, options);
  });
  x = Residual(s / "encoder_attn_layer_norm", block, x, [&](Value h) {
    return CrossAttention(s / "encoder_attn", {}, h, encoded, options);
  });
  return Residual(s / "final_layer_norm", block, x,
                  [&](Value h) { return Mlp(s, {}, h, block.activation); });
}

absl::StatusOr<LanguageModel> Build(const Family& family, const Config& config,
                                    const Checkpoint& weights) {
  Builder encoder_builder;
  Builder decoder_builder;
  const Scope encoder_root(encoder_builder, weights);
  const Scope root(decoder_builder, weights);
  const Stack encoder(config, family, encoder_root, "encoder");
  const Stack decoder(config, family, root, "decoder");

  Value x = encoder.Embeddings();
  for (int i = 0; i < encoder.layers; ++i) {
    x = EncoderBlock(encoder.s / "layers" / i, {}, encoder.block, x);
  }
  x = encoder.FinalNorm(x);
  std::vector<CacheSlot> encoded(decoder.layers);
  for (int i = 0; i < decoder.layers; ++i) {
    const Scope s = encoder_root / decoder.s.path() / "layers" / i / "encoder_attn";
    encoded[i] = WriteCrossCache(s, {}, x, i, HeadDim(x, decoder.block.heads));
  }
  TESSERA_ASSIGN_OR_RETURN(Graph encoder_graph, encoder_builder.Finish({}));

  x = decoder.Embeddings();
  for (int i = 0; i < decoder.layers; ++i) {
    x = DecoderBlock(decoder.s / "layers" / i, decoder.block, encoded[i], x);
  }
  const bool tied = config.Bool("tie_word_embeddings", true) && !root.Has("lm_head");
  LinearOp head = {.weight = tied ? decoder.embedding : (root / "lm_head").ReadMatrix("weight")};
  if (root.Has("final_logits_bias")) {
    head.bias = root.ReadVector("final_logits_bias", head.weight.rows());
  }
  TESSERA_ASSIGN_OR_RETURN(LanguageGraphs graphs,
                           FinishDecoder(decoder.FinalNorm(x), decoder.embedding, std::move(head)));
  graphs.encoder = std::move(encoder_graph);
  return LanguageModel{.graphs = std::move(graphs),
                       .max_source_tokens = encoder.positions.rows(),
                       .max_context = decoder.positions.rows(),
                       .languages = family.languages};
}

}  // namespace

absl::StatusOr<LanguageModel> BuildBart(const Config& config, const Checkpoint& weights) {
  return Build({.learned_positions = true}, config, weights);
}

absl::StatusOr<LanguageModel> BuildMarian(const Config& config, const Checkpoint& weights) {
  return Build({.languages = LanguageModel::Languages::kFixed}, config, weights);
}

absl::StatusOr<LanguageModel> BuildMBart(const Config& config, const Checkpoint& weights) {
  return Build({.pre_norm = true, .learned_positions = true}, config, weights);
}

absl::StatusOr<LanguageModel> BuildPegasus(const Config& config, const Checkpoint& weights) {
  return Build({.pre_norm = true}, config, weights);
}

}  // namespace tessera
