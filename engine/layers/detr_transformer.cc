#include "engine/layers/detr_transformer.h"

#include <algorithm>

#include "engine/layers/activations.h"
#include "engine/layers/grid_positions.h"

namespace tessera {
namespace {

Value Encoder(const Scope& s, const DetrConfig& c, Value x, Value positions) {
  const int layers = LayerCount(s / "layers", c.encoder_layers);
  for (int i = 0; i < layers; ++i) x = EncoderBlock(s / "layers" / i, {}, c.encoder, x, positions);
  return x;
}

// The queries are to the objects what the positions are to the memory: added before each attention.
Value DecoderBlock(const Scope& s, const BlockConfig& block, Value x, Value queries,
                   const KeysAndValues& memory) {
  const AttentionOptions options = {.head_dim = HeadDim(x, block.heads)};
  x = Residual(s / "self_attn_layer_norm", block, x, [&](Value h) {
    const Value placed = h + queries;
    return MultiHeadAttention(s / "self_attn", {}, placed, placed, h, options);
  });
  x = Residual(s / "encoder_attn_layer_norm", block, x, [&](Value h) {
    return MultiHeadAttention(s / "encoder_attn", {}, h + queries, memory.keys, memory.values,
                              options);
  });
  return Residual(s / "final_layer_norm", block, x,
                  [&](Value h) { return Mlp(s, {}, h, block.activation); });
}

Value Decoder(const Scope& s, const DetrConfig& c, const Matrix& table,
              const KeysAndValues& memory) {
  const Extent extent = {.width = table.rows()};
  const auto zeros = [](int /*row*/, std::span<float> out) { std::ranges::fill(out, 0.0f); };
  const Value queries = Constant(s.builder(), table, extent);
  Value x = Constant(s.builder(), Matrix(table.rows(), table.columns(), zeros), extent);
  const int layers = LayerCount(s / "layers", c.decoder_layers);
  for (int i = 0; i < layers; ++i) {
    x = DecoderBlock(s / "layers" / i, c.decoder, x, queries, memory);
    if (c.norm_between_layers) x = LayerNorm(s / "layernorm", x, c.decoder.epsilon);
  }
  return LayerNorm(s / "layernorm", x, c.decoder.epsilon);
}

Value BoxHead(const Scope& layers, Value x) {
  for (int i = 0; i < 2; ++i) x = Activate(Linear(layers / i, x), Activation::kRelu);
  const Value boxes = Activate(Linear(layers / 2, x), Activation::kSigmoid);
  if (boxes.channels() != 4) {
    layers.builder().Fail(InvalidArgument(layers.path(), " gives ", boxes.channels(),
                                          " values for each box instead of 4"));
  }
  return boxes;
}

}  // namespace

DetrConfig ReadDetrConfig(const Config& config) {
  if (config.String("position_embedding_type", "sine") != "sine") {
    config.Refuse("position_embedding_type");
  }
  const Activation activation = ReadActivation(config, "activation_function", "relu");
  return {.backbone = ReadBackboneConfig(config),
          .encoder_layers = config.Size("encoder_layers", 6),
          .decoder_layers = config.Size("decoder_layers", 6),
          .encoder = {.heads = config.Size("encoder_attention_heads", 8), .activation = activation},
          .decoder = {.heads = config.Size("decoder_attention_heads", 8), .activation = activation},
          .norm_between_layers = config.Bool("auxiliary_loss", false)};
}

DetrValues DetrDetector(const Scope& s, const DetrConfig& c, Value pixels) {
  const Scope model = s / "model";
  DetrValues v;
  v.features = ResNetFeatures(model / "backbone.conv_encoder.model", c.backbone, pixels);
  v.projected = Linear(model / "input_projection", v.features.back());
  const int width = v.projected.channels();
  const Value positions = SinePositions(s.builder(), v.projected.layout(), width);
  v.memory = Encoder(model / "encoder", c, v.projected, positions);
  const Matrix queries = model.ReadMatrix("query_position_embeddings.weight", Scope::kAny, width);
  v.objects = Decoder(model / "decoder", c, queries, {v.memory + positions, v.memory});
  // Rounding in the heads would reach scores and boxes directly, and float costs them little.
  v.class_logits = Linear((s / "class_labels_classifier").InFloat(), v.objects);
  v.boxes = BoxHead((s / "bbox_predictor.layers").InFloat(), v.objects);
  return v;
}

}  // namespace tessera
