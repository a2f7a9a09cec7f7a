#include "engine/tasks/image_input.h"

#include <algorithm>

#include "engine/image/codec.h"

namespace tessera {

absl::StatusOr<ImageInput> ImageInput::Create(const Config& preprocessor_config,
                                              std::string_view model_type,
                                              const VisionModel& model) {
  ImageInput input;
  TESSERA_ASSIGN_OR_RETURN(input.preprocessor_,
                           Preprocessor::Create(preprocessor_config, model_type));
  input.limits_ = model.limits;
  input.locates_ = model.kind != VisionModel::Kind::kClassifier;
  if (input.locates_ && input.preprocessor_.crops()) {
    return Unsupported(
        "preprocessor_config.json crops the picture, but boxes and masks must cover all of it; "
        "set do_center_crop to false");
  }
  return input;
}

absl::Status ImageInput::CheckMaxPatches(std::optional<int> max_patches) const {
  if (!max_patches) return absl::OkStatus();
  const int64_t patch = limits_.patch_size;
  if (patch == 0) return InvalidArgument("max_patches is set, but this model has no patches");
  const int64_t limit = std::min<int64_t>(kMaxPatches, kMaxInputPixels / (patch * patch));
  if (*max_patches >= 1 && *max_patches <= limit) return absl::OkStatus();
  return InvalidArgument("max_patches is ", *max_patches, "; it must be 1 to ", limit);
}

absl::StatusOr<Framing> ImageInput::Frame(ImageSize source, std::optional<int> max_patches) const {
  const int patch = limits_.patch_size;
  std::optional<ImageSize> largest;
  if (limits_.largest) largest = {limits_.largest->width, limits_.largest->height};
  if (max_patches) return Framing::Whole(SizeForPatches(source, patch, *max_patches, largest));

  TESSERA_ASSIGN_OR_RETURN(const Framing framing, preprocessor_.Frame(source));
  const auto [width, height] = framing.window.size;
  const auto refuse = [&](const auto&... limit) {
    return InvalidArgument("a picture of ", source.width, "x", source.height, " pixels becomes ",
                           framing.window.size.width, "x", framing.window.size.height,
                           " for this model, which ", limit...);
  };
  if (const int smallest = std::max(limits_.smallest_side, patch);
      std::min(width, height) < smallest) {
    return refuse("needs at least ", smallest, " a side");
  }
  if (largest && (width > largest->width || height > largest->height)) {
    return refuse("takes at most ", largest->width, "x", largest->height);
  }
  // Pixels past the last whole patch are not seen, which would shift a mask against its picture.
  if (locates_ && patch > 0) return Framing::Whole({width / patch * patch, height / patch * patch});
  return framing;
}

absl::StatusOr<PreparedImage> ImageInput::Prepare(std::string_view file,
                                                  std::optional<int> max_patches) const {
  TESSERA_ASSIGN_OR_RETURN(const Image image, DecodeImage(file));
  TESSERA_ASSIGN_OR_RETURN(const Framing framing, Frame(image.size(), max_patches));
  return PreparedImage{preprocessor_.Apply(image, framing), image.size()};
}

}  // namespace tessera
