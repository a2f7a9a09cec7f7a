// DINOv2 (Oquab et al., 2023): a ViT that scales each residual branch, with a linear map from each
// patch to its logits. transformers has no such class; a checkpoint holds its Dinov2Model under
// "dinov2", and the map as "classifier".
#include <utility>

#include "engine/layers/patches.h"
#include "engine/layers/vit_backbone.h"
#include "engine/models/vision_model.h"

namespace tessera {
namespace {

Value LayerScale(const Scope& s, Value x) {
  return Affine(x, s.ReadVector("lambda1", x.channels()));
}

Value SwiGlu(const Scope& s, Value x) {
  const Value both = Linear(s / "weights_in", x);
  const int half = both.channels() / 2;
  const Value opening = Activate(Slice(both, 0, half), Activation::kSilu);
  return Linear(s / "weights_out", opening * Slice(both, half, both.channels() - half));
}

Value Block(const Scope& s, const VitConfig& c, bool gated, Value x) {
  Value h = VitAttention(s / "attention", c, LayerNorm(s / "norm1", x, c.block.epsilon));
  x = x + LayerScale(s / "layer_scale1", h);
  h = LayerNorm(s / "norm2", x, c.block.epsilon);
  h = gated ? SwiGlu(s / "mlp", h) : Mlp(s / "mlp", {}, h, c.block.activation);
  return x + LayerScale(s / "layer_scale2", h);
}

Value Logits(const Scope& root, const VitConfig& c, bool gated, Value pixels) {
  const Scope s = root.OptionalPrefix("dinov2");
  // The patch embedding is a hundredth of the work, and in int8 would cause most of the error.
  Value x = VitTokens((s / "embeddings").InFloat(), c, pixels);
  const int layers = LayerCount(s / "encoder.layer", c.layers);
  for (int i = 0; i < layers; ++i) x = Block(s / "encoder.layer" / i, c, gated, x);
  x = RowsFrom(x, 1, PatchGrid(c, pixels));
  return Linear(root / "classifier", LayerNorm(s / "layernorm", x, c.block.epsilon));
}

}  // namespace

absl::StatusOr<VisionModel> BuildDinov2Segmenter(const Config& config, const Checkpoint& weights) {
  const VitConfig c = ReadVitConfig(config, /*default_patch_size=*/14, /*default_epsilon=*/1e-6);
  const bool gated = config.Bool("use_swiglu_ffn", false);
  Builder builder;
  const Value logits = Logits(Scope(builder, weights), c, gated, Pixels(builder, config));
  TESSERA_ASSIGN_OR_RETURN(Graph graph, builder.Finish({logits}));
  return VisionModel{.kind = VisionModel::Kind::kSemanticSegmenter,
                     .graph = std::move(graph),
                     .labels = logits.channels(),
                     .limits = {.patch_size = c.patch_size, .smallest_side = c.patch_size}};
}

}  // namespace tessera
