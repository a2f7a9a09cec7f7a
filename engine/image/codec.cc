#include "engine/image/codec.h"

#include <utility>

#include "engine/image/formats.h"
#include "engine/image/orientation.h"

namespace tessera {
namespace {

absl::StatusOr<StoredImage> ReadAnyFormat(std::string_view file) {
  if (file.empty()) return InvalidArgument("the file is empty");
  if (file.starts_with("\xFF\xD8\xFF")) return ReadJpeg(file);
  if (file.starts_with("\x89PNG")) return ReadPng(file);
  if (file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP") {
    return ReadWebp(file);
  }
  if (file.starts_with("GIF8")) return ReadGif(file);
  if (file.starts_with("BM")) return ReadBmp(file);
  return InvalidArgument("not a JPEG, PNG, WebP, GIF or BMP file");
}

}  // namespace

absl::StatusOr<ImageSize> CheckedSize(int64_t width, int64_t height) {
  const std::string size = Cat("the picture is ", width, "x", height, " pixels");
  if (width < 1 || height < 1) return InvalidArgument(size, ", which is empty");
  if (width > kMaxImageSide || height > kMaxImageSide || width * height > kMaxImagePixels) {
    return InvalidArgument(size, "; the limit is ", kMaxImagePixels, " in all and ", kMaxImageSide,
                           " a side");
  }
  return ImageSize{static_cast<int>(width), static_cast<int>(height)};
}

absl::StatusOr<Image> DecodeImage(std::string_view file) {
  TESSERA_ASSIGN_OR_RETURN(StoredImage stored, ReadAnyFormat(file));
  return TurnUpright(std::move(stored.image), stored.orientation);
}

}  // namespace tessera
