#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "engine/base/status.h"
#include "engine/base/tensor.h"
#include "engine/image/pixel_kernels.h"
#include "engine/image/resize.h"
#include "engine/weights/config.h"

namespace tessera {

// The most pixels that an image may have after preprocessing.
inline constexpr int64_t kMaxInputPixels = 2048 * 2048;

// What a model sees of an image: a window of it, once resized.
struct Framing {
  ImageSize resized;
  Region window;

  static Framing Whole(ImageSize size) { return {size, {.size = size}}; }
};

// A checkpoint's preprocessor_config.json, read as transformers' Pillow processors read it.
// Thread-safe.
class Preprocessor {
 public:
  // Settings that the file leaves out take the defaults of the processor class that it names, or
  // else of the class that goes with `model_type`.
  static absl::StatusOr<Preprocessor> Create(const Config& config, std::string_view model_type);

  // Whether the window can be other than the whole resized image.
  bool crops() const;
  // Refuses a window of more than kMaxInputPixels.
  absl::StatusOr<Framing> Frame(ImageSize source) const;
  // Normalised pixels, [height * width, 3].
  HostTensor Apply(const Image& image, const Framing& framing) const;

 private:
  struct SizeRule {
    enum class Kind : uint8_t { kUnchanged, kExact, kShortestEdge, kFitInside };

    Kind kind = Kind::kUnchanged;
    ImageSize size;  // For kExact and kFitInside.
    int shortest_edge = 0;
    int longest_edge = 0;  // If positive, caps kShortestEdge.
  };

  static SizeRule ReadSize(const Config& config, std::string_view key, bool square);
  void ApplyCropShare(const Config& config);
  ImageSize Resized(ImageSize source) const;

  SizeRule rule_;
  std::optional<ImageSize> crop_;
  Filter filter_ = Filter::kBilinear;
  ChannelTransform transform_;
};

// The largest size in whole patches that keeps the aspect ratio of `source`, has at most
// `max_patches` patches and fits inside `largest`. A small image is enlarged.
ImageSize SizeForPatches(ImageSize source, int patch_size, int max_patches,
                         std::optional<ImageSize> largest = {});

}  // namespace tessera
