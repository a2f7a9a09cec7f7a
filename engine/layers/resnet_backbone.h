// ResNet (He et al., 2015): stages of residual convolution blocks, each at half the size of the
// last.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/graph/functions.h"
#include "engine/weights/config.h"

namespace tessera {

// Widths come from the weights.
struct ResNetConfig {
  enum class Names : uint8_t { kTransformers, kTorchvision };  // timm uses torchvision's.

  Names names = Names::kTransformers;
  std::vector<int> depths;  // Blocks in each stage.
  bool bottleneck = true;
  Activation activation = Activation::kRelu;  // After the stem and each sum; branches use ReLU.
  bool stride_in_first_stage = false;
  bool stride_before_bottleneck = false;  // On the first 1 x 1 convolution, as in the paper.
  // Stages that would shrink the image further dilate their convolutions instead. 0 is no limit.
  int output_stride = 0;
  std::vector<int> outputs;  // The stages whose results are wanted, from 0, ascending; not empty.
};

// From transformers' ResNetConfig.
ResNetConfig ReadResNetConfig(const Config& config);
// The backbone that the config of a larger model describes: in `backbone_config`, as transformers'
// or timm's, or by the older `backbone`, `backbone_kwargs` and `dilation`.
ResNetConfig ReadBackboneConfig(const Config& config);

// One feature map for each of `c.outputs`.
std::vector<Value> ResNetFeatures(const Scope& s, const ResNetConfig& c, Value pixels);

}  // namespace tessera
