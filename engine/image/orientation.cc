#include "engine/image/orientation.h"

#include <algorithm>
#include <cstring>

#include "engine/image/formats.h"

namespace tessera {

int ExifOrientation(std::string_view exif) {
  constexpr uint32_t kOrientationTag = 0x112;
  constexpr uint32_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;

  if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  const bool big_endian = exif.starts_with("MM");
  if (!big_endian && !exif.starts_with("II")) return 1;
  const auto read = [&](size_t at, int size) { return ReadUnsigned(exif, at, size, big_endian); };

  const size_t directory = read(4, 4);
  const size_t entries = read(directory, 2);
  for (size_t i = 0; i < entries; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (read(entry, 2) != kOrientationTag) continue;
    const uint32_t value = read(entry + 8, read(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

Image TurnUpright(Image image, int orientation) {
  if (orientation == 1) return image;
  const bool transposed = orientation >= 5;
  const bool from_right =
      orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;

  const uint8_t* corner =
      image.at(from_right ? image.width() - 1 : 0, from_bottom ? image.height() - 1 : 0);
  ptrdiff_t x_step = from_right ? -3 : 3;
  ptrdiff_t y_step = static_cast<ptrdiff_t>(image.stride()) * (from_bottom ? -1 : 1);
  if (transposed) std::swap(x_step, y_step);

  Image upright(transposed ? ImageSize{image.height(), image.width()} : image.size());
  // Strips keep the cache lines of a transposed read in use.
  const int strip = transposed ? 64 : upright.width();
  for (int left = 0; left < upright.width(); left += strip) {
    const int count = std::min(strip, upright.width() - left);
    for (int y = 0; y < upright.height(); ++y) {
      const uint8_t* from = corner + y * y_step + left * x_step;
      uint8_t* to = upright.at(left, y);
      // Four bytes are one move, and the next pixel covers the extra one.
      for (int x = 0; x + 1 < count; ++x) std::memcpy(to + 3 * x, from + x * x_step, 4);
      std::memcpy(to + 3 * (count - 1), from + (count - 1) * x_step, 3);
    }
  }
  return upright;
}

}  // namespace tessera
