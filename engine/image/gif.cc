#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "engine/image/formats.h"

namespace tessera {
namespace {

constexpr uint8_t kWhite = 255;

struct GifCloser {
  void operator()(GifFileType* gif) const { DGifCloseFile(gif, nullptr); }
};

int Consume(GifFileType* gif, GifByteType* out, int count) {
  auto& rest = *static_cast<std::string_view*>(gif->UserData);
  const size_t copied = rest.copy(reinterpret_cast<char*>(out), count);
  rest.remove_prefix(copied);
  return static_cast<int>(copied);
}

absl::Status Failure(int error) {
  const char* text = GifErrorString(error);
  return Damaged("GIF", text ? text : "no picture");
}

// Reads up to the first frame's pixels, and returns its transparent index.
absl::StatusOr<int> SeekFirstFrame(GifFileType* gif) {
  GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
  GifRecordType record{};
  while (DGifGetRecordType(gif, &record) && record == EXTENSION_RECORD_TYPE) {
    int code = 0;
    GifByteType* block = nullptr;
    if (!DGifGetExtension(gif, &code, &block)) return Failure(gif->Error);
    if (block && code == GRAPHICS_EXT_FUNC_CODE) DGifExtensionToGCB(block[0], block + 1, &control);
    while (block) {
      if (!DGifGetExtensionNext(gif, &block)) return Failure(gif->Error);
    }
  }
  if (record != IMAGE_DESC_RECORD_TYPE || !DGifGetImageDesc(gif)) return Failure(gif->Error);
  return control.TransparentColor;
}

// A frame's rows, in the order of the file.
std::vector<int> RowOrder(const GifImageDesc& frame) {
  std::vector<int> rows;
  const auto add = [&](int first, int step) {
    for (int y = first; y < frame.Height; y += step) rows.push_back(y);
  };
  if (frame.Interlace) {
    add(0, 8);
    for (int step = 8; step > 1; step /= 2) add(step / 2, step);
  } else {
    add(0, 1);
  }
  return rows;
}

}  // namespace

absl::StatusOr<StoredImage> ReadGif(std::string_view file) {
  int error = 0;
  const std::unique_ptr<GifFileType, GifCloser> gif(DGifOpen(&file, Consume, &error));
  if (!gif) return Failure(error);
  TESSERA_ASSIGN_OR_RETURN(const int transparent, SeekFirstFrame(gif.get()));
  const GifImageDesc& frame = gif->Image;
  TESSERA_RETURN_IF_ERROR(CheckedSize(frame.Width, frame.Height).status());
  TESSERA_ASSIGN_OR_RETURN(const ImageSize size,
                           CheckedSize(std::max(gif->SWidth, frame.Left + frame.Width),
                                       std::max(gif->SHeight, frame.Top + frame.Height)));

  const ColorMapObject* colours = frame.ColorMap ? frame.ColorMap : gif->SColorMap;
  if (!colours) return Damaged("GIF", "no palette");
  std::array<GifColorType, 256> palette{};
  std::copy_n(colours->Colors, colours->ColorCount, palette.begin());
  if (transparent != NO_TRANSPARENT_COLOR) palette[transparent] = {kWhite, kWhite, kWhite};

  StoredImage stored{Image(size)};
  std::memset(stored.image.row(0), kWhite, stored.image.samples().size());
  std::vector<GifPixelType> indices(frame.Width);
  for (const int y : RowOrder(frame)) {
    if (!DGifGetLine(gif.get(), indices.data(), frame.Width)) return Failure(gif->Error);
    uint8_t* out = stored.image.at(frame.Left, frame.Top + y);
    for (int x = 0; x < frame.Width; ++x) std::memcpy(out + 3 * x, &palette[indices[x]], 3);
  }
  return stored;
}

}  // namespace tessera
