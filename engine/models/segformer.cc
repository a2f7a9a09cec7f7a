// SegFormer (Xie et al., 2021): a pyramid of transformer stages whose keys come from a reduced grid
// and whose MLPs hold a depthwise convolution in place of positions, under a head of linear maps.
#include <algorithm>
#include <utility>

#include "engine/layers/activations.h"
#include "engine/layers/linear_maps.h"
#include "engine/layers/patches.h"
#include "engine/layers/transformer.h"
#include "engine/models/vision_model.h"

namespace tessera {
namespace {

constexpr float kEpsilon = 1e-5f;  // The reference ignores the config's layer_norm_eps.

struct Stage {
  Window embedding;
  int depth;
  int heads;
  int reduction;
  Activation activation;
};

std::vector<Stage> ReadStages(const Config& config) {
  constexpr int kMaxStages = 16;
  constexpr int kMaxCount = 1 << 12;
  if (!config.Bool("reshape_last_stage", true)) config.Refuse("reshape_last_stage");
  const int count = ReadSizes(config, "num_encoder_blocks", {4}, 1, kMaxStages).front();
  const auto sizes = ReadSizes(config, "patch_sizes", {7, 3, 3, 3}, count, kMaxWindowSize);
  const auto strides = ReadSizes(config, "strides", {4, 2, 2, 2}, count, kMaxWindowSize);
  const auto depths = ReadSizes(config, "depths", {2, 2, 2, 2}, count, kMaxCount);
  const auto heads = ReadSizes(config, "num_attention_heads", {1, 2, 5, 8}, count, kMaxCount);
  const auto reductions = ReadSizes(config, "sr_ratios", {8, 4, 2, 1}, count, kMaxWindowSize);
  const Activation activation = ReadActivation(config, "hidden_act", "gelu");
  std::vector<Stage> stages(count);
  for (int i = 0; i < count; ++i) {
    const Window embedding = {.size = sizes[i], .stride = strides[i], .padding = sizes[i] / 2};
    stages[i] = {embedding, depths[i], heads[i], reductions[i], activation};
  }
  return stages;
}

// The side at which every stage still has a key.
int SmallestSide(const std::vector<Stage>& stages) {
  constexpr int kBeyondAnyImage = 1 << 20;
  int side = 1;
  for (size_t i = stages.size(); i-- > 0;) {
    const Window& w = stages[i].embedding;
    side = (std::max(side, stages[i].reduction) - 1) * w.stride + w.size - 2 * w.padding;
    side = std::clamp(side, 1, kBeyondAnyImage);
  }
  return side;
}

Value Block(const Scope& s, const Stage& c, Value x) {
  constexpr AttentionNames kNames = {"self.query", "self.key", "self.value", "output.dense"};
  Value h = LayerNorm(s / "layer_norm_1", x, kEpsilon);
  Value context = h;
  if (c.reduction > 1) {
    context = PatchEmbedding(s / "attention.self.sr", h, c.reduction);
    context = LayerNorm(s / "attention.self.layer_norm", context, kEpsilon);
  }
  x = x + MultiHeadAttention(s / "attention", kNames, h, context, context,
                             {.head_dim = HeadDim(h, c.heads)});
  h = Linear(s / "mlp.dense1", LayerNorm(s / "layer_norm_2", x, kEpsilon));
  h = DepthwiseConv(s / "mlp.dwconv.dwconv", h, {.size = 3, .padding = 1});
  return x + Linear(s / "mlp.dense2", Activate(h, c.activation));
}

std::vector<Value> Encoder(const Scope& s, const std::vector<Stage>& stages, Value x) {
  std::vector<Value> features;
  for (int i = 0; i < std::ssize(stages); ++i) {
    const Scope embedding = s / "patch_embeddings" / i;
    x = Conv(embedding / "proj", x, stages[i].embedding);
    x = LayerNorm(embedding / "layer_norm", x, kEpsilon);
    const int depth = LayerCount(s / "block" / i, stages[i].depth);
    for (int j = 0; j < depth; ++j) x = Block(s / "block" / i / j, stages[i], x);
    x = LayerNorm(s / "layer_norm" / i, x, kEpsilon);
    features.push_back(x);
  }
  return features;
}

// The paper projects each stage, enlarges it, joins them coarsest first, and applies a linear map
// and a batch norm. All of that is linear and commutes with enlarging, so each stage instead takes
// its whole share of it in one map, at its own size.
Value Head(const Scope& s, const std::vector<Value>& features) {
  const int stages = static_cast<int>(features.size());
  const int width = s.ReadMatrix("linear_c.0.proj.weight").rows();
  LinearOp fuse = ReadLinear((s / "linear_fuse").Biased(false), stages * width);
  AffineOp norm = ReadBatchNorm(s / "batch_norm", fuse.weight.rows(), kEpsilon);
  fuse.weight = fuse.weight.ScaleRows(std::move(norm.scale));
  fuse.bias = std::move(norm.shift);

  std::optional<Value> sum;
  for (int i = stages - 1; i >= 0; --i) {
    const Scope projection = s / "linear_c" / i / "proj";
    const LinearOp project = {
        .weight = projection.ReadMatrix("weight", width, features[i].channels()),
        .bias = projection.ReadVector("bias", width)};
    if (!s.builder().ok()) return features[i];
    const LinearOp share = InputSlice(fuse, (stages - 1 - i) * width, width);
    Value x = Linear(Compose(share, project), features[i], projection.path());
    if (i > 0) x = Resize(x, features[0].layout(), ResizeOp::Filter::kBilinear);
    sum = sum ? x + *sum : x;
  }
  return Linear(s / "classifier", Activate(*sum, Activation::kRelu));
}

}  // namespace

absl::StatusOr<VisionModel> BuildSegformer(const Config& config, const Checkpoint& weights) {
  const std::vector<Stage> stages = ReadStages(config);
  Builder builder;
  const Scope root(builder, weights);
  const Scope encoder = root.OptionalPrefix("segformer") / "encoder";
  const Value logits =
      Head(root / "decode_head", Encoder(encoder, stages, Pixels(builder, config)));
  TESSERA_ASSIGN_OR_RETURN(Graph graph, builder.Finish({logits}));
  return VisionModel{.kind = VisionModel::Kind::kSemanticSegmenter,
                     .graph = std::move(graph),
                     .labels = logits.channels(),
                     .limits = {.smallest_side = SmallestSide(stages)}};
}

}  // namespace tessera
