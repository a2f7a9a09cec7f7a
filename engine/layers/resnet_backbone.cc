#include "engine/layers/resnet_backbone.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string>
#include <utility>

#include "engine/layers/activations.h"
#include "engine/layers/linear_maps.h"
#include "engine/layers/patches.h"
#include "engine/layers/transformer.h"

namespace tessera {
namespace {

using Names = ResNetConfig::Names;

constexpr float kEpsilon = 1e-5f;

// Where a convolution and its batch norm are.
struct Unit {
  std::string_view conv;
  std::string_view norm;
};

struct UnitNames {
  Unit stem;
  Unit shortcut;
  std::array<Unit, 3> branch;
};

constexpr UnitNames kTransformersNames = {
    .stem = {"embedder.embedder.convolution", "embedder.embedder.normalization"},
    .shortcut = {"shortcut.convolution", "shortcut.normalization"},
    .branch = {{{"layer.0.convolution", "layer.0.normalization"},
                {"layer.1.convolution", "layer.1.normalization"},
                {"layer.2.convolution", "layer.2.normalization"}}}};
constexpr UnitNames kTorchvisionNames = {
    .stem = {"conv1", "bn1"},
    .shortcut = {"downsample.0", "downsample.1"},
    .branch = {{{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}}}};

const UnitNames& NamesOf(const ResNetConfig& c) {
  return c.names == Names::kTorchvision ? kTorchvisionNames : kTransformersNames;
}

// Features whose channel c holds the true values divided by factors[c]. No factors means all ones.
struct Balanced {
  Value x;
  std::vector<float> factors;
};

LinearOp ReadFilters(const Scope& conv, const Balanced& in, int taps) {
  LinearOp op = ReadLinear(conv.Biased(false), in.x.channels() * taps);
  op.weight = op.weight.TransposeWithinRows(in.x.channels());
  if (!in.factors.empty()) op.weight = ScaleColumns(op.weight, in.factors);
  return op;
}

Value ConvNorm(const Scope& s, const Unit& unit, const Balanced& in, int size, int stride,
               int dilation = 1) {
  const Scope conv = s / unit.conv;
  const Window window = {
      .size = size, .stride = stride, .padding = size / 2 * dilation, .dilation = dilation};
  const Value x = Conv(ReadFilters(conv, in, window.taps()), in.x, window, conv.path());
  return BatchNorm(s / unit.norm, x, kEpsilon);
}

// The channels of an image share one int8 scale, and in trained networks a few are tens of times
// the rest. The batch norm says which: a channel reaches about bias + 3 |weight|. ReLU commutes
// with a positive factor, so half of that imbalance moves into the next convolution's weights.
// Both factors are folded at load, and the function stays the same.
Balanced ConvNormRelu(const Scope& s, const Unit& unit, const Balanced& in, int size, int stride,
                      int dilation = 1) {
  const Value x = ConvNorm(s, unit, in, size, stride, dilation);
  const std::vector<float> gain = (s / unit.norm).ReadVector("weight", x.channels());
  const std::vector<float> bias = (s / unit.norm).ReadVector("bias", x.channels());
  std::vector<float> factors(gain.size());
  std::vector<float> inverses(gain.size());
  for (size_t c = 0; c < gain.size(); ++c) {
    const float reach = std::max(bias[c], 0.0f) + 3 * std::abs(gain[c]);
    factors[c] = std::sqrt(std::max(reach, 1e-6f));
    inverses[c] = 1 / factors[c];
  }
  return {Activate(Affine(x, std::move(inverses)), Activation::kRelu), std::move(factors)};
}

Balanced Stem(const Scope& s, const ResNetConfig& c, Value pixels) {
  const Unit& unit = NamesOf(c).stem;
  Balanced out = c.activation == Activation::kRelu
                     ? ConvNormRelu(s, unit, {pixels}, 7, 2)
                     : Balanced{Activate(ConvNorm(s, unit, {pixels}, 7, 2), c.activation)};
  out.x = MaxPool(out.x, {.size = 3, .stride = 2, .padding = 1});
  return out;
}

// The shortcut that reads the stem is the only one with balanced input. With one scale per image it
// would cause two thirds of ResNet-50's divergence from float, so it is a Linear, whose input is
// rotated and scaled by row, or else stays in float.
Value Shortcut(const Scope& s, const Unit& unit, const Balanced& in, int stride) {
  const bool after_stem = !in.factors.empty();
  if (stride == 1 && !s.Has(unit.conv) && !s.Has(unit.norm)) {
    return after_stem ? Affine(in.x, in.factors) : in.x;
  }
  if (!after_stem || stride > 1) return ConvNorm(after_stem ? s.InFloat() : s, unit, in, 1, stride);
  const Scope conv = s / unit.conv;
  return BatchNorm(s / unit.norm, Linear(ReadFilters(conv, in, 1), in.x, conv.path()), kEpsilon);
}

// `stride` and `first_dilation` apply to the first 3 x 3 convolution.
Value Block(const Scope& s, const ResNetConfig& c, const Balanced& in, int stride,
            int first_dilation, int dilation) {
  const auto& [first, second, third] = NamesOf(c).branch;
  const Value shortcut = Shortcut(s, NamesOf(c).shortcut, in, stride);
  if (!c.bottleneck) {
    const Balanced h = ConvNormRelu(s, first, in, 3, stride, first_dilation);
    return Activate(ConvNorm(s, second, h, 3, 1, dilation) + shortcut, c.activation);
  }
  const int early = c.stride_before_bottleneck ? stride : 1;
  Balanced h = ConvNormRelu(s, first, in, 1, early);
  h = ConvNormRelu(s, second, h, 3, stride / early, first_dilation);
  return Activate(ConvNorm(s, third, h, 1, 1) + shortcut, c.activation);
}

// The stages that `out_indices` or `out_features` name. There 0 is the stem, and -1 the last stage.
std::vector<int> ReadOutputs(const Config& config, int stages, std::vector<int> fallback) {
  const bool by_name = !config.Has("out_indices") && config.Has("out_features");
  std::vector<int> outputs;
  if (by_name) {
    for (const std::string& name : config.Strings("out_features")) {
      int stage = stages;
      while (stage > 0 && name != Cat("stage", stage)) --stage;
      outputs.push_back(stage - 1);
    }
  } else {
    outputs = config.Ints("out_indices", std::move(fallback));
    for (int& index : outputs) index += index < 0 ? stages : -1;
  }
  if (outputs.empty() || outputs.front() < 0 || outputs.back() >= stages ||
      std::ranges::adjacent_find(outputs, std::greater_equal()) != outputs.end()) {
    config.Refuse(by_name ? "out_features" : "out_indices", "it must list stages, in order");
    return {0};
  }
  return outputs;
}

// `named` holds timm's name for the network, and `options` the arguments to make it with.
ResNetConfig ReadTimmConfig(const Config& named, const Config& options, int default_stride,
                            std::vector<int> default_outputs) {
  struct Variant {
    std::string_view name;
    bool bottleneck;
    std::array<int, 4> depths;
  };
  static constexpr Variant kVariants[] = {
      {"resnet18", false, {2, 2, 2, 2}},  {"resnet34", false, {3, 4, 6, 3}},
      {"resnet26", true, {2, 2, 2, 2}},   {"resnet50", true, {3, 4, 6, 3}},
      {"resnet101", true, {3, 4, 23, 3}}, {"resnet152", true, {3, 8, 36, 3}}};
  const std::string tagged = named.String("backbone", "resnet50");
  const std::string name = tagged.substr(0, tagged.find('.'));  // A tag only selects weights.
  const Variant* variant = std::ranges::find(kVariants, name, &Variant::name);
  if (variant == std::end(kVariants)) {
    named.Refuse("backbone", "only resnet18, 26, 34, 50, 101 and 152 are implemented");
    variant = kVariants;
  }
  const int stride = options.Int("output_stride", default_stride);
  if (stride != 8 && stride != 16 && stride != 32) options.Refuse("output_stride");
  return {.names = Names::kTorchvision,
          .depths = {variant->depths.begin(), variant->depths.end()},
          .bottleneck = variant->bottleneck,
          .output_stride = stride,
          .outputs = ReadOutputs(options, 4, std::move(default_outputs))};
}

}  // namespace

ResNetConfig ReadResNetConfig(const Config& config) {
  constexpr int kMaxStages = 16;
  constexpr int kMaxDepth = 1 << 12;
  const std::string type = config.String("layer_type", "bottleneck");
  if (type != "bottleneck" && type != "basic") config.Refuse("layer_type");
  const std::vector<int> usual = {3, 4, 6, 3};
  const int stages = std::clamp<int>(config.Ints("depths", usual).size(), 1, kMaxStages);
  return {.depths = ReadSizes(config, "depths", usual, stages, kMaxDepth),
          .bottleneck = type == "bottleneck",
          .activation = ReadActivation(config, "hidden_act", "relu"),
          .stride_in_first_stage = config.Bool("downsample_in_first_stage", false),
          .stride_before_bottleneck = config.Bool("downsample_in_bottleneck", false),
          .outputs = {stages - 1}};
}

ResNetConfig ReadBackboneConfig(const Config& config) {
  if (!config.Has("backbone_config")) {
    if (!config.Bool("use_timm_backbone", true)) {
      config.Refuse("use_timm_backbone", "it needs a backbone_config");
    }
    const Config options = config.Child("backbone_kwargs");
    for (const std::string& key : options.Keys()) {
      const bool known = key == "output_stride" || key == "out_indices" || key == "in_chans" ||
                         key == "num_channels";
      if (!known) options.Refuse(key);
    }
    return ReadTimmConfig(config, options, config.Bool("dilation", false) ? 16 : 32, {1, 2, 3, 4});
  }
  const Config backbone = config.Child("backbone_config");
  const std::string type = backbone.String("model_type", "resnet");
  if (type == "timm_backbone") return ReadTimmConfig(backbone, backbone, 32, {-1});
  if (type != "resnet") backbone.Refuse("model_type", "the backbone must be a ResNet");
  ResNetConfig c = ReadResNetConfig(backbone);
  c.outputs = ReadOutputs(backbone, static_cast<int>(c.depths.size()), {-1});
  return c;
}

std::vector<Value> ResNetFeatures(const Scope& s, const ResNetConfig& c, Value pixels) {
  Balanced h = Stem(s, c, pixels);
  int total_stride = 4;
  int dilation = 1;
  std::vector<Value> features;
  for (int stage = 0; stage <= c.outputs.back(); ++stage) {
    const Scope blocks = c.names == Names::kTorchvision ? s / Cat("layer", stage + 1)
                                                        : s / "encoder.stages" / stage / "layers";
    const int earlier_dilation = dilation;
    int stride = stage > 0 || c.stride_in_first_stage ? 2 : 1;
    if (total_stride == c.output_stride) dilation *= std::exchange(stride, 1);
    total_stride *= stride;
    const int depth = LayerCount(blocks, c.depths[stage]);
    h = {Block(blocks / 0, c, h, stride, earlier_dilation, dilation)};
    for (int i = 1; i < depth; ++i) h = {Block(blocks / i, c, h, 1, dilation, dilation)};
    if (std::ranges::binary_search(c.outputs, stage)) features.push_back(h.x);
  }
  return features;
}

}  // namespace tessera
