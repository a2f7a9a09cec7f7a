// ViT (Dosovitskiy et al., 2020): a pre-norm encoder over patches, read out at a class token.
#include <utility>

#include "engine/layers/patches.h"
#include "engine/layers/vit_backbone.h"
#include "engine/models/vision_model.h"

namespace tessera {
namespace {

Value Block(const Scope& s, const VitConfig& c, Value x) {
  x = x + VitAttention(s / "attention", c, LayerNorm(s / "layernorm_before", x, c.block.epsilon));
  return x + Mlp(s, {.up = "intermediate.dense", .down = "output.dense"},
                 LayerNorm(s / "layernorm_after", x, c.block.epsilon), c.block.activation);
}

Value Logits(const Scope& root, const VitConfig& c, Value pixels) {
  const Scope s = root.OptionalPrefix("vit");
  Value x = VitTokens(s / "embeddings", c, pixels);
  const int layers = LayerCount(s / "encoder.layer", c.layers);
  for (int i = 0; i < layers; ++i) x = Block(s / "encoder.layer" / i, c, x);
  return Linear(root / "classifier", LayerNorm(s / "layernorm", FirstRow(x), c.block.epsilon));
}

}  // namespace

absl::StatusOr<VisionModel> BuildVit(const Config& config, const Checkpoint& weights) {
  const VitConfig c = ReadVitConfig(config, /*default_patch_size=*/16, /*default_epsilon=*/1e-12);
  Builder builder;
  const Value logits = Logits(Scope(builder, weights), c, Pixels(builder, config));
  TESSERA_ASSIGN_OR_RETURN(Graph graph, builder.Finish({logits}));
  return VisionModel{.kind = VisionModel::Kind::kClassifier,
                     .graph = std::move(graph),
                     .labels = logits.channels(),
                     .limits = {.patch_size = c.patch_size, .smallest_side = c.patch_size}};
}

}  // namespace tessera
