// DETR (Carion et al., 2020): a transformer encodes a ResNet's last feature map, and a fixed set of
// learned queries reads one object each from it. Its variants reuse these parts.
#pragma once

#include <vector>

#include "engine/graph/functions.h"
#include "engine/layers/resnet_backbone.h"
#include "engine/layers/transformer.h"
#include "engine/weights/config.h"

namespace tessera {

struct DetrConfig {
  ResNetConfig backbone;
  int encoder_layers = 0;
  int decoder_layers = 0;
  BlockConfig encoder;
  BlockConfig decoder;
  // With `auxiliary_loss`, transformers passes each decoder layer's result through the final norm.
  bool norm_between_layers = false;
};

DetrConfig ReadDetrConfig(const Config& config);

// The stages of one pass, in order.
struct DetrValues {
  std::vector<Value> features;  // Of the backbone.
  Value projected;              // The last of them, at the transformer's width.
  Value memory;                 // The encoder's result.
  Value objects;                // The decoder's result: one row per query.
  Value class_logits;
  Value boxes;
};

// `s` holds the "model" and its two heads.
DetrValues DetrDetector(const Scope& s, const DetrConfig& c, Value pixels);

}  // namespace tessera
