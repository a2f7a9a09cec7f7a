#pragma once

#include <cstdint>

#include "engine/image/image.h"

namespace tessera {

// Numbered as in Pillow, and so as in preprocessor_config.json.
enum class Filter : uint8_t { kNearest, kLanczos, kBilinear, kBicubic, kBox, kHamming };

struct Region {
  int left = 0;
  int top = 0;
  ImageSize size;
};

// The `window` of `image` resized to `size`, byte for byte as Pillow 13 resizes it. Nothing outside
// the window is computed. It must overlap the resized image, and is black where it juts out.
Image Resize(const Image& image, ImageSize size, Filter filter, Region window);

}  // namespace tessera
