// Panoptic DETR (Carion et al., 2020, section 4.4): a query's attention to the encoded image seeds
// a small feature pyramid, which draws its mask. What does not depend on the query is computed
// once, with the detections; the rest is a second graph, run only for the queries that are kept.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "engine/layers/detr_transformer.h"
#include "engine/layers/linear_maps.h"
#include "engine/layers/patches.h"
#include "engine/models/vision_model.h"

namespace tessera {
namespace {

constexpr Window kWindow = {.size = 3, .padding = 1};
constexpr int kLevels = 3;

// The inputs of the mask graph, in order.
struct MaskInputs {
  Value query;
  Value keys;
  Value seed;                          // The image's share of the first convolution.
  std::array<Value, kLevels> pyramid;  // Coarse to fine.
};

// The first convolution reads the `width` projected features, then `heads` attention maps. This is
// its share for x, which is the channels from `first` on.
Value FirstConv(const Scope& root, int width, int heads, int first, Value x) {
  const Scope s = root / "mask_head.lay1";
  const int taps = kWindow.taps();
  LinearOp op = ReadLinear(s, (width + heads) * taps);
  if (!s.builder().ok()) return x;
  op = InputSlice(std::move(op), first * taps, x.channels() * taps);
  op.weight = op.weight.TransposeWithinRows(x.channels());
  return Conv(std::move(op), x, kWindow, s.path());
}

MaskInputs SharedByQueries(const Scope& s, const DetrValues& v, int heads) {
  const Scope attention = (s / "bbox_attention").InFloat();
  MaskInputs shared = {.query = Linear(attention / "q_linear", v.objects),
                       .keys = Linear(attention / "k_linear", v.memory),
                       .seed = FirstConv(s, v.projected.channels(), heads, 0, v.projected)};
  for (int i = 0; i < kLevels; ++i) {
    shared.pyramid[i] = Conv(s / Cat("mask_head.adapter", i + 1), v.features[kLevels - 1 - i], {});
  }
  return shared;
}

// One channel per head, under one softmax across heads and positions together.
Value AttentionMaps(Value query, Value keys, int heads) {
  const int head_dim = HeadDim(keys, heads);
  const auto sum_of_head = [head_dim](int head, std::span<float> out) {
    std::ranges::fill(out, 0.0f);
    std::ranges::fill(out.subspan(head * head_dim, head_dim), 1 / std::sqrt(1.0f * head_dim));
  };
  const Value products = Broadcast(query, keys.layout()) * keys;
  const LinearOp sums = {.weight = Matrix(heads, keys.channels(), sum_of_head), .keep_float = true};
  return Softmax(Linear(sums, products), Span::kItem);
}

Value MaskLogits(const Scope& root, const BlockConfig& block, const MaskInputs& in) {
  const Scope s = root / "mask_head";
  const auto finish = [&](int layer, Value x) {
    const int groups = std::min(8, x.channels());
    return Activate(GroupNorm(s / Cat("gn", layer), x, groups, 1e-5f), block.activation);
  };
  const int width = in.keys.channels();
  Value x = AttentionMaps(in.query, in.keys, block.heads);
  // In float: the maps are a few peaks over values that one int8 scale would round to zero.
  x = finish(1, FirstConv(root.InFloat(), width, block.heads, width, x) + in.seed);
  x = finish(2, Conv(s / "lay2", x, kWindow));
  for (int layer = 3; const Value level : in.pyramid) {
    x = Resize(x, level.layout(), ResizeOp::Filter::kNearest) + level;
    x = finish(layer, Conv(s / Cat("lay", layer), x, kWindow));
    ++layer;
  }
  return Conv(s / "out_lay", x, kWindow);
}

absl::StatusOr<Graph> MaskGraph(const Checkpoint& weights, const BlockConfig& block,
                                const MaskInputs& shared) {
  Builder builder;
  const auto like = [&](Value x) { return builder.Input(ElementType::kFloat32, x.channels()); };
  MaskInputs in = {.query = like(shared.query), .keys = like(shared.keys)};
  in.seed = builder.Input(ElementType::kFloat32, shared.seed.channels(), in.keys.layout());
  for (int i = 0; i < kLevels; ++i) in.pyramid[i] = like(shared.pyramid[i]);
  const Value logits = MaskLogits(Scope(builder, weights), block, in);
  if (logits.channels() != 1) {
    builder.Fail(InvalidArgument("mask_head.out_lay has ", logits.channels(), " outputs, not 1"));
  }
  return builder.Finish({logits});
}

}  // namespace

absl::StatusOr<VisionModel> BuildDetrPanoptic(const Config& config, const Checkpoint& weights) {
  const DetrConfig c = ReadDetrConfig(config);
  if (c.backbone.outputs.size() < kLevels) {
    return InvalidArgument("the mask head needs ", kLevels, " stages of the backbone, but ",
                           "out_indices lists ", c.backbone.outputs.size());
  }
  Builder builder;
  const Scope root(builder, weights);
  const DetrValues v = DetrDetector(root / "detr", c, Pixels(builder, config));
  // Once the encoder is built, the number of heads is known to be no more than the width.
  const MaskInputs shared = SharedByQueries(root, v, builder.ok() ? c.encoder.heads : 1);
  std::vector<Value> outputs = {v.class_logits, v.boxes, shared.query, shared.keys, shared.seed};
  outputs.insert(outputs.end(), shared.pyramid.begin(), shared.pyramid.end());
  TESSERA_ASSIGN_OR_RETURN(Graph graph, builder.Finish(outputs));
  TESSERA_ASSIGN_OR_RETURN(Graph mask_graph, MaskGraph(weights, c.encoder, shared));
  return VisionModel{.kind = VisionModel::Kind::kPanopticSegmenter,
                     .graph = std::move(graph),
                     .mask_graph = std::move(mask_graph),
                     .labels = v.class_logits.channels() - 1};
}

}  // namespace tessera
