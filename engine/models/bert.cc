// BERT (Devlin et al., 2019): a post-norm encoder with learned positions and token types,
// classified from its first token.

#include "engine/layers/activations.h"
#include "engine/layers/transformer.h"
#include "engine/models/text_model.h"

namespace tessera {
namespace {

constexpr BlockNames kNames = {
    .attention = "attention",
    .projections = {"self.query", "self.key", "self.value", "output.dense"},
    .attention_norm = "attention.output.LayerNorm",
    .mlp = {"intermediate.dense", "output.dense"},
    .mlp_norm = "output.LayerNorm",
};

}  // namespace

absl::StatusOr<TextClassifier> BuildBertClassifier(const Config& config,
                                                   const Checkpoint& weights) {
  if (config.String("position_embedding_type", "absolute") != "absolute") {
    config.Refuse("position_embedding_type");
  }
  if (config.Bool("is_decoder", false)) config.Refuse("is_decoder");
  const BlockConfig block = {.heads = config.Size("num_attention_heads", 12),
                             .activation = ReadActivation(config, "hidden_act", "gelu"),
                             .epsilon = ReadEpsilon(config, "layer_norm_eps", 1e-12)};

  Builder builder;
  const Scope root(builder, weights);
  const Scope s = root.OptionalPrefix("bert");
  const Value ids = builder.Input(ElementType::kInt32, 1);
  const Value types = builder.Input(ElementType::kInt32, 1, ids.layout());

  const Scope embeddings = s / "embeddings";
  const Matrix positions = (embeddings / "position_embeddings").ReadMatrix("weight");
  Value x = Embed(embeddings / "word_embeddings", ids);
  x = x + Embed(embeddings / "token_type_embeddings", types);
  x = x + Embed(positions, Positions(builder, ids.layout()));
  x = LayerNorm(embeddings / "LayerNorm", x, block.epsilon);

  const Scope layers = s / "encoder" / "layer";
  const int count = LayerCount(layers, config.Size("num_hidden_layers", 12));
  for (int i = 0; i < count; ++i) x = EncoderBlock(layers / i, kNames, block, x);

  x = Activate(Linear(s / "pooler" / "dense", FirstRow(x)), Activation::kTanh);
  TESSERA_ASSIGN_OR_RETURN(Graph graph, builder.Finish({Linear(root.InFloat() / "classifier", x)}));
  return TextClassifier{.graph = std::move(graph),
                        .second_input = TextClassifier::SecondInput::kTokenTypes,
                        .max_tokens = positions.rows()};
}

}  // namespace tessera
