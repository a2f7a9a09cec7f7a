#pragma once

#include <string_view>

#include "engine/image/image.h"

namespace tessera {

inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

// The orientation, 1 to 8, in an EXIF block with or without kExifPrefix. As in a viewer, a block
// that has none or is malformed gives 1.
int ExifOrientation(std::string_view exif);

Image TurnUpright(Image image, int orientation);

}  // namespace tessera
