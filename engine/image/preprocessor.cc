#include "engine/image/preprocessor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

namespace tessera {
namespace {

constexpr int kMaxEdge = 8192;  // For sizes in the file; it keeps every product inside an int.

struct Statistics {
  std::array<double, 3> mean;
  std::array<double, 3> deviation;
};
constexpr Statistics kHalves = {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};
constexpr Statistics kImageNet = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
constexpr Statistics kClip = {{0.48145466, 0.4578275, 0.40821073},
                              {0.26862954, 0.26130258, 0.27577711}};

// One of transformers' processor classes, with its defaults.
struct ProcessorClass {
  std::string_view name;  // Before "ImageProcessor" or "FeatureExtractor".
  std::array<std::string_view, 2> model_types;
  Statistics statistics;
  Filter filter = Filter::kBilinear;
  int size = 0;
  bool square = false;  // Whether a lone number for `size` is both sides, or the shorter one.
  int max_size = 0;     // If positive, the class reads `max_size`.
  int crop_size = 0;    // If positive, the class crops unless told not to.
  bool reads_crop_pct = false;
};

constexpr ProcessorClass kClasses[] = {
    {"ViT", {"vit", "navit"}, kHalves, Filter::kBilinear, 224, true},
    {"DeiT", {"deit"}, kHalves, Filter::kBicubic, 256, true, 0, 224},
    {"Bit", {"bit", "dinov2"}, kClip, Filter::kBicubic, 224, false, 0, 224},
    {"CLIP", {"clip"}, kClip, Filter::kBicubic, 224, false, 0, 224},
    {"ConvNext", {"convnext", "resnet"}, kHalves, Filter::kBicubic, 384, false, 0, 0, true},
    {"Segformer", {"segformer"}, kImageNet, Filter::kBilinear, 512, true},
    {"Detr", {"detr"}, kImageNet, Filter::kBilinear, 800, false, 1333},
};

// Switches that are implemented, or that cannot change the pixels of a single RGB image.
constexpr std::string_view kKnownSwitches[] = {
    "do_resize", "do_center_crop", "do_rescale",       "do_normalize",
    "do_pad",    "do_convert_rgb", "do_reduce_labels", "do_convert_annotations"};
constexpr std::string_view kUnsupportedKeys[] = {
    "auto_map",          "pad_size",       "size_divisor", "ensure_multiple_of",
    "keep_aspect_ratio", "rescale_offset", "include_top"};

bool Contains(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

absl::StatusOr<ProcessorClass> FindClass(const Config& config, std::string_view model_type) {
  const std::string_view key =
      config.Has("image_processor_type") ? "image_processor_type" : "feature_extractor_type";
  const std::string name = config.String(key, "");
  for (const ProcessorClass& known : kClasses) {
    const bool named = name.starts_with(Cat(known.name, "ImageProcessor")) ||
                       name == Cat(known.name, "FeatureExtractor");
    const bool implied = !model_type.empty() && Contains(known.model_types, model_type);
    if (name.empty() ? implied : named) return known;
  }
  if (name.empty()) {
    return Unsupported("preprocessor_config.json has no image_processor_type, and model_type \"",
                       model_type, "\" implies none");
  }
  config.Refuse(key);
  return config.status();
}

void RefuseUnsupported(const Config& config, const ProcessorClass& processor) {
  for (const std::string& key : config.Keys()) {
    if (!config.Has(key)) continue;
    const bool unknown_switch =
        key.starts_with("do_") && !Contains(kKnownSwitches, key) && config.Bool(key, false);
    if (unknown_switch || Contains(kUnsupportedKeys, key) ||
        (key == "max_size" && processor.max_size == 0) ||
        (key == "crop_pct" && !processor.reads_crop_pct)) {
      config.Refuse(key);
    }
  }
}

int CheckedEdge(const Config& config, std::string_view key, int edge) {
  if (edge >= 1 && edge <= kMaxEdge) return edge;
  config.Refuse(key, Cat("a side must be 1 to ", kMaxEdge));
  return 1;
}

int ReadEdge(const Config& config, std::string_view key) {
  return CheckedEdge(config, key, config.Int(key));
}

std::array<double, 3> ReadChannels(const Config& config, std::string_view key,
                                   std::array<double, 3> fallback) {
  if (!config.Has(key)) return fallback;
  const std::vector<double> values = config.Floats(key);
  if (values.size() == 1) return {values[0], values[0], values[0]};
  if (values.size() == 3) return {values[0], values[1], values[2]};
  config.Refuse(key, "it needs one value or three");
  return fallback;
}

ChannelTransform ReadTransform(const Config& config, const Statistics& defaults) {
  const double factor =
      config.Bool("do_rescale", true) ? config.Float("rescale_factor", 1.0 / 255) : 1;
  Statistics statistics = {{0, 0, 0}, {1, 1, 1}};
  if (config.Bool("do_normalize", true)) {
    statistics = {ReadChannels(config, "image_mean", defaults.mean),
                  ReadChannels(config, "image_std", defaults.deviation)};
  }
  if (std::ranges::count(statistics.deviation, 0.0) > 0) config.Refuse("image_std", "it has a 0");
  ChannelTransform transform;
  for (int c = 0; c < 3; ++c) {
    transform.scale[c] = static_cast<float>(factor / statistics.deviation[c]);
    transform.offset[c] = static_cast<float>(-statistics.mean[c] / statistics.deviation[c]);
  }
  return transform;
}

int Truncated(double side) { return std::max(1, static_cast<int>(side)); }

ImageSize WithShortestEdge(ImageSize source, int edge, int cap) {
  const double shorter = std::min(source.width, source.height);
  const double longer = std::max(source.width, source.height);
  double exact = edge;
  if (cap > 0 && longer / shorter * edge > cap) {
    exact = cap * shorter / longer;
    edge = static_cast<int>(std::nearbyint(exact));  // Halves go to even, as in Python.
  }
  if (edge == shorter) return source;
  const ImageSize wide = {Truncated(exact * longer / shorter), std::max(edge, 1)};
  return source.width < source.height ? ImageSize{wide.height, wide.width} : wide;
}

}  // namespace

Preprocessor::SizeRule Preprocessor::ReadSize(const Config& config, std::string_view key,
                                              bool square) {
  using Keys = std::vector<std::string>;
  using enum SizeRule::Kind;
  if (!config.IsObject(key)) {
    std::vector<int> sides = config.Ints(key);
    for (int& side : sides) side = CheckedEdge(config, key, side);
    if (sides.size() == 1 && !square) return {.kind = kShortestEdge, .shortest_edge = sides[0]};
    if (sides.size() == 1 || sides.size() == 2) return {kExact, {sides.back(), sides.front()}};
  } else {
    const Config size = config.Child(key);
    Keys keys = size.Keys();
    std::erase_if(keys, [&](const std::string& name) { return !size.Has(name); });
    std::ranges::sort(keys);
    if (keys == Keys{"height", "width"}) {
      return {kExact, {ReadEdge(size, "width"), ReadEdge(size, "height")}};
    }
    if (keys == Keys{"max_height", "max_width"}) {
      return {kFitInside, {ReadEdge(size, "max_width"), ReadEdge(size, "max_height")}};
    }
    if (keys == Keys{"shortest_edge"} || keys == Keys{"longest_edge", "shortest_edge"}) {
      return {.kind = kShortestEdge,
              .shortest_edge = ReadEdge(size, "shortest_edge"),
              .longest_edge = keys.size() == 2 ? ReadEdge(size, "longest_edge") : 0};
    }
  }
  config.Refuse(key);
  return {};
}

// ConvNeXt's rule: small inputs are cut from a slightly larger resize, and large ones squashed.
void Preprocessor::ApplyCropShare(const Config& config) {
  constexpr int kSquashedFrom = 384;
  const ImageSize square = {rule_.shortest_edge, rule_.shortest_edge};
  const double share = config.Float("crop_pct", 0.875);
  if (crop_ && *crop_ != square) config.Refuse("crop_size", "crop_pct already crops");
  if (square.width >= kSquashedFrom) {
    rule_ = {SizeRule::Kind::kExact, square};
  } else if (share >= 0.1) {
    rule_ = {.kind = rule_.kind, .shortest_edge = Truncated(square.width / share)};
    crop_ = square;
  } else {
    config.Refuse("crop_pct", "it must be at least 0.1");
  }
}

absl::StatusOr<Preprocessor> Preprocessor::Create(const Config& config,
                                                  std::string_view model_type) {
  using enum SizeRule::Kind;
  TESSERA_ASSIGN_OR_RETURN(const ProcessorClass defaults, FindClass(config, model_type));
  RefuseUnsupported(config, defaults);
  Preprocessor result;

  if (config.Bool("do_center_crop", defaults.crop_size > 0)) {
    SizeRule crop = {kExact, {defaults.crop_size, defaults.crop_size}};
    if (config.Has("crop_size")) crop = ReadSize(config, "crop_size", /*square=*/true);
    if (crop.kind != kExact || crop.size.pixels() == 0) {
      config.Refuse("do_center_crop", "crop_size must give a height and a width");
    }
    result.crop_ = crop.size;
  }

  if (config.Bool("do_resize", true)) {
    SizeRule& rule = result.rule_;
    rule = {
        defaults.square ? kExact : kShortestEdge, {defaults.size, defaults.size}, defaults.size};
    if (config.Has("size")) {
      rule = ReadSize(config, "size", config.Bool("default_to_square", defaults.square));
    }
    if (defaults.max_size > 0 && !config.IsObject("size")) {
      const bool given = config.Has("size") && config.Has("max_size");
      rule.longest_edge = given ? ReadEdge(config, "max_size") : defaults.max_size;
    }
    if (defaults.reads_crop_pct && rule.kind == kShortestEdge) result.ApplyCropShare(config);
  }

  const int filter = config.Int("resample", static_cast<int>(defaults.filter));
  if (filter < 0 || filter > static_cast<int>(Filter::kHamming)) config.Refuse("resample");
  result.transform_ = ReadTransform(config, defaults.statistics);
  TESSERA_RETURN_IF_ERROR(config.status());
  result.filter_ = static_cast<Filter>(filter);
  return result;
}

bool Preprocessor::crops() const {
  return crop_ && (rule_.kind != SizeRule::Kind::kExact || rule_.size != *crop_);
}

ImageSize Preprocessor::Resized(ImageSize source) const {
  switch (rule_.kind) {
    case SizeRule::Kind::kExact:
      return rule_.size;
    case SizeRule::Kind::kShortestEdge:
      return WithShortestEdge(source, rule_.shortest_edge, rule_.longest_edge);
    case SizeRule::Kind::kFitInside: {
      const double scale = std::min(static_cast<double>(rule_.size.width) / source.width,
                                    static_cast<double>(rule_.size.height) / source.height);
      return {Truncated(source.width * scale), Truncated(source.height * scale)};
    }
    case SizeRule::Kind::kUnchanged:
      break;
  }
  return source;
}

absl::StatusOr<Framing> Preprocessor::Frame(ImageSize source) const {
  Framing framing = Framing::Whole(Resized(source));
  if (crop_) {
    // A shift rounds down, also where the crop is the larger.
    framing.window = {(framing.resized.width - crop_->width) >> 1,
                      (framing.resized.height - crop_->height) >> 1, *crop_};
  }
  const ImageSize size = framing.window.size;
  if (size.pixels() > kMaxInputPixels) {
    return InvalidArgument("a picture of ", source.width, "x", source.height, " pixels becomes ",
                           size.width, "x", size.height, " for this model; the limit is ",
                           kMaxInputPixels, " pixels");
  }
  return framing;
}

HostTensor Preprocessor::Apply(const Image& image, const Framing& framing) const {
  const Image seen = Resize(image, framing.resized, filter_, framing.window);
  HostTensor pixels(ElementType::kFloat32, {seen.height(), seen.width()}, 3);
  ConvertToFloats(seen.samples(), transform_, pixels.floats().data());
  return pixels;
}

// The bisection of SigLIP 2's NaFlex processor, with its bounds and its tolerance.
ImageSize SizeForPatches(ImageSize source, int patch_size, int max_patches,
                         std::optional<ImageSize> largest) {
  const auto scaled = [&](double scale) {
    const auto side = [&](int n) {
      return patch_size * Truncated(std::ceil(scale * n / patch_size));
    };
    return ImageSize{side(source.width), side(source.height)};
  };
  double low = 1e-6;
  double high = 100;
  while (high - low >= 1e-5) {
    const double middle = (low + high) / 2;
    const ImageSize size = scaled(middle);
    const bool fits =
        size.pixels() <= int64_t{max_patches} * patch_size * patch_size &&
        (!largest || (size.width <= largest->width && size.height <= largest->height));
    (fits ? low : high) = middle;
  }
  return scaled(low);
}

}  // namespace tessera
