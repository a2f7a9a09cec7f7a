// NaViT (Dehghani et al., 2023), as vit-pytorch has it: images keep their aspect ratio, rows and
// columns have positions of their own, queries and keys are normalised, and attention pools.
//
// Its folder holds the module's state_dict, and a config.json with "architectures": ["NaViT"] and
// the arguments of its constructor. Only `patch_size` and `depth` are needed: the rest shows in the
// weights.
#include <utility>

#include "engine/layers/grid_positions.h"
#include "engine/layers/patches.h"
#include "engine/layers/transformer.h"
#include "engine/models/vision_model.h"

namespace tessera {
namespace {

constexpr float kEpsilon = 1e-5f;

// From PyTorch's (channel, y, x) to the order of Patches.
std::vector<float> ReadPatchVector(const Scope& s, std::string_view name, int size) {
  return s.ReadMatrix(name, 1, size).TransposeWithinRows(kPixelChannels).ReadAll();
}

Value EmbedPatches(const Scope& s, Value pixels, int patch_size) {
  Value x = Patches(pixels, patch_size);
  x = Norm({.epsilon = kEpsilon,
            .gain = ReadPatchVector(s / 0, "gamma", x.channels()),
            .bias = ReadPatchVector(s / 0, "beta", x.channels())},
           x, (s / 0).path());
  LinearOp projection = ReadLinear(s / 1, x.channels());
  projection.weight = projection.weight.TransposeWithinRows(kPixelChannels);
  return LayerNorm(s / 2, Linear(std::move(projection), x, (s / 1).path()), kEpsilon);
}

// The reference divides by max(length, 1e-12), hence the tiny epsilon.
Value HeadNorm(const Scope& s, Value x, int heads) {
  return Norm({.centered = false,
               .groups = heads,
               .epsilon = 1e-24f / static_cast<float>(HeadDim(x, heads)),
               .gain = s.ReadVector("gamma", x.channels())},
              x, s.path());
}

// Without a `context`, x attends to itself. A context is not normalised.
Value Attend(const Scope& scope, Value x, std::optional<Value> context = std::nullopt) {
  const Scope s = scope.Biased(false);
  const int heads = s.ReadMatrix("q_norm.gamma").rows();
  x = LayerNorm(s / "norm", x, kEpsilon);
  const Value q = HeadNorm(s / "q_norm", Linear(s / "to_q", x), heads);
  const Value kv = Linear(s / "to_kv", context.value_or(x));
  const Value k = HeadNorm(s / "k_norm", Slice(kv, 0, q.channels()), heads);
  const Value v = Slice(kv, q.channels(), q.channels());
  return Linear(s / "to_out.0", Attention(q, {k, v}, {.head_dim = HeadDim(q, heads), .scale = 1}));
}

Value Block(const Scope& s, Value x) {
  x = x + Attend(s / 0, x);
  const Value h = LayerNorm(s / 1 / 0, x, kEpsilon);
  return x + Mlp(s / 1, {.up = "1", .down = "4"}, h, Activation::kGelu);
}

Value Logits(const Scope& s, int depth, Value x) {
  const int layers = LayerCount(s / "transformer.layers", depth);
  for (int i = 0; i < layers; ++i) x = Block(s / "transformer.layers" / i, x);
  x = LayerNorm(s / "transformer.norm", x, kEpsilon);
  const Value query =
      Constant(s.builder(), s.ReadMatrix("attn_pool_queries", 1, x.channels()), {.width = 1});
  x = query + Attend(s / "attn_pool", query, x);
  return Linear((s / "mlp_head.1").Biased(false), LayerNorm(s / "mlp_head.0", x, kEpsilon));
}

}  // namespace

absl::StatusOr<VisionModel> BuildNaVit(const Config& config, const Checkpoint& weights) {
  const int patch = ReadPatchSize(config, 16);
  Builder builder;
  const Scope s(builder, weights);
  const Matrix by_row = s.ReadMatrix("pos_embed_height");
  const Matrix by_column = s.ReadMatrix("pos_embed_width");
  Value x = EmbedPatches(s / "to_patch_embedding", Pixels(builder, config, "channels"), patch);
  x = x + FactorizedPositions(builder, x.layout(), by_row, by_column);
  const Value logits = Logits(s, config.Size("depth"), x);
  TESSERA_ASSIGN_OR_RETURN(Graph graph, builder.Finish({logits}));
  const Extent largest = {.height = by_row.rows() * patch, .width = by_column.rows() * patch};
  return VisionModel{.kind = VisionModel::Kind::kClassifier,
                     .graph = std::move(graph),
                     .labels = logits.channels(),
                     .limits = {.patch_size = patch, .smallest_side = patch, .largest = largest}};
}

}  // namespace tessera
