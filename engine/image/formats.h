// What DecodeImage is made of.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/base/status.h"
#include "engine/image/image.h"

namespace tessera {

// A picture as its file stores it.
struct StoredImage {
  Image image;
  int orientation = 1;  // EXIF's numbering, in which 1 is upright.
};

absl::StatusOr<StoredImage> ReadJpeg(std::string_view file);
absl::StatusOr<StoredImage> ReadPng(std::string_view file);
absl::StatusOr<StoredImage> ReadWebp(std::string_view file);
absl::StatusOr<StoredImage> ReadGif(std::string_view file);
absl::StatusOr<StoredImage> ReadBmp(std::string_view file);

// Refuses a size that is empty or past the limits of codec.h.
absl::StatusOr<ImageSize> CheckedSize(int64_t width, int64_t height);

inline absl::Status Damaged(std::string_view format, std::string_view cause) {
  return InvalidArgument("the ", format, " file is truncated or corrupt: ", cause);
}

// The unsigned number in the `size` bytes at `offset`; 0 if they are not all there.
inline uint32_t ReadUnsigned(std::string_view bytes, size_t offset, int size,
                             bool big_endian = false) {
  if (offset > bytes.size() || bytes.size() - offset < size) return 0;
  uint32_t value = 0;
  for (int i = 0; i < size; ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[offset + (big_endian ? i : size - 1 - i)]);
  }
  return value;
}

}  // namespace tessera
