#include "engine/layers/vit_backbone.h"

#include "engine/layers/activations.h"
#include "engine/layers/grid_positions.h"
#include "engine/layers/patches.h"

namespace tessera {

VitConfig ReadVitConfig(const Config& config, int default_patch_size, double default_epsilon) {
  constexpr int kMaxImageSize = 1 << 14;
  const int patch = ReadPatchSize(config, default_patch_size);
  const Extent image = ReadExtent(config, "image_size", 224, kMaxImageSize);
  if (image.height < patch || image.width < patch) config.Refuse("image_size", "it holds no patch");
  return {.patch_size = patch,
          .trained_grid = {.height = image.height / patch, .width = image.width / patch},
          .layers = config.Size("num_hidden_layers", 12),
          .qkv_bias = config.Bool("qkv_bias", true),
          .block = {.heads = config.Size("num_attention_heads", 12),
                    .activation = ReadActivation(config, "hidden_act", "gelu"),
                    .epsilon = static_cast<float>(config.Float("layer_norm_eps", default_epsilon)),
                    .pre_norm = true}};
}

LayoutId PatchGrid(const VitConfig& c, Value pixels) {
  return pixels.builder->Windowed(pixels.layout(), {.size = c.patch_size, .stride = c.patch_size});
}

Value VitTokens(const Scope& s, const VitConfig& c, Value pixels) {
  Builder& builder = s.builder();
  const int cells = c.trained_grid.rows();
  std::vector<float> token = s.ReadMatrix("cls_token", 1).ReadAll();
  const int width = static_cast<int>(token.size());
  const Matrix table = s.ReadMatrix("position_embeddings", 1 + cells, width);
  const Value positions = ResizedPositions(builder, PatchGrid(c, pixels), table.Rows(1, cells),
                                           c.trained_grid, ResizeOp::Filter::kBicubic);
  const Value patches =
      PatchEmbedding(s / "patch_embeddings.projection", pixels, c.patch_size) + positions;

  const std::vector<float> position = table.Rows(0, 1).ReadAll();
  for (int i = 0; i < width; ++i) token[i] += position[i];
  return ConcatRows(Constant(builder, Matrix(1, width, std::move(token)), {.width = 1}), patches);
}

Value VitAttention(const Scope& s, const VitConfig& c, Value x) {
  const Scope inputs = (s / "attention").Biased(c.qkv_bias);
  const Value q = Linear(inputs / "query", x);
  const KeysAndValues kv = {Linear(inputs / "key", x), Linear(inputs / "value", x)};
  return Linear(s / "output.dense", Attention(q, kv, {.head_dim = HeadDim(q, c.block.heads)}));
}

}  // namespace tessera
