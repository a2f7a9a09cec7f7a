#pragma once

#include <optional>
#include <string_view>

#include "engine/image/preprocessor.h"
#include "engine/models/vision_model.h"

namespace tessera {

// Attention costs the square of this.
inline constexpr int kMaxPatches = 4096;

struct PreparedImage {
  HostTensor pixels;
  ImageSize source;  // Of the upright picture.
};

// Turns image files into inputs that one model's graph can take. Thread-safe.
class ImageInput {
 public:
  static absl::StatusOr<ImageInput> Create(const Config& preprocessor_config,
                                           std::string_view model_type, const VisionModel& model);

  absl::Status CheckMaxPatches(std::optional<int> max_patches) const;
  // `max_patches` must have passed the check above.
  absl::StatusOr<PreparedImage> Prepare(std::string_view file,
                                        std::optional<int> max_patches = {}) const;

 private:
  absl::StatusOr<Framing> Frame(ImageSize source, std::optional<int> max_patches) const;

  Preprocessor preprocessor_;
  ImageLimits limits_;
  bool locates_ = false;  // Whether the model's outputs are positions in the picture.
};

}  // namespace tessera
