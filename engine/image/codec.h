// Image files to pixels and back. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "engine/base/status.h"
#include "engine/image/image.h"

namespace tessera {

// Larger images are refused from their header.
inline constexpr int64_t kMaxImagePixels = 100'000'000;
inline constexpr int kMaxImageSide = 65'535;

// Decodes JPEG, PNG, WebP, GIF or BMP to what a viewer shows: turned upright by its EXIF
// orientation, and laid over white where it is transparent. An animation gives its first frame.
// Colour profiles and gamma are ignored. A truncated or corrupt file gives INVALID_ARGUMENT.
absl::StatusOr<Image> DecodeImage(std::string_view file);

std::string EncodePng(const Image& image);
// 16-bit grey.
std::string EncodePng(const Mask& mask);
// The inverse of the last.
absl::StatusOr<Mask> DecodeMask(std::string_view file);

}  // namespace tessera
