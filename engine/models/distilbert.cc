// DistilBERT (Sanh et al., 2019): BERT without token types, and with a ReLU where its pooler was.

#include "engine/layers/activations.h"
#include "engine/layers/transformer.h"
#include "engine/models/text_model.h"

namespace tessera {
namespace {

constexpr BlockNames kNames = {
    .attention = "attention",
    .projections = {"q_lin", "k_lin", "v_lin", "out_lin"},
    .attention_norm = "sa_layer_norm",
    .mlp = {"ffn.lin1", "ffn.lin2"},
    .mlp_norm = "output_layer_norm",
};

}  // namespace

absl::StatusOr<TextClassifier> BuildDistilBertClassifier(const Config& config,
                                                         const Checkpoint& weights) {
  const BlockConfig block = {.heads = config.Size("n_heads", 12),
                             .activation = ReadActivation(config, "activation", "gelu"),
                             .epsilon = 1e-12f};

  Builder builder;
  const Scope root(builder, weights);
  const Scope s = root.OptionalPrefix("distilbert");
  const Value ids = builder.Input(ElementType::kInt32, 1);

  // Sinusoidal positions are saved as a table too.
  const Scope embeddings = s / "embeddings";
  const Matrix positions = (embeddings / "position_embeddings").ReadMatrix("weight");
  Value x = Embed(embeddings / "word_embeddings", ids);
  x = x + Embed(positions, Positions(builder, ids.layout()));
  x = LayerNorm(embeddings / "LayerNorm", x, block.epsilon);

  const Scope layers = s / "transformer" / "layer";
  const int count = LayerCount(layers, config.Size("n_layers", 6));
  for (int i = 0; i < count; ++i) x = EncoderBlock(layers / i, kNames, block, x);

  x = Activate(Linear(root / "pre_classifier", FirstRow(x)), Activation::kRelu);
  TESSERA_ASSIGN_OR_RETURN(Graph graph, builder.Finish({Linear(root.InFloat() / "classifier", x)}));
  return TextClassifier{.graph = std::move(graph), .max_tokens = positions.rows()};
}

}  // namespace tessera
