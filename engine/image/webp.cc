#include <webp/demux.h>

#include <memory>

#include "engine/image/formats.h"
#include "engine/image/orientation.h"
#include "engine/image/pixel_kernels.h"

namespace tessera {

absl::StatusOr<StoredImage> ReadWebp(std::string_view file) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  int width = 0;
  int height = 0;
  if (!WebPGetInfo(data.bytes, data.size, &width, &height)) return Damaged("WebP", "bad header");
  TESSERA_ASSIGN_OR_RETURN(const ImageSize size, CheckedSize(width, height));

  // The animation decoder reads still pictures too.
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  if (!decoder || !WebPAnimDecoderGetInfo(decoder.get(), &canvas) || canvas.canvas_width != width ||
      canvas.canvas_height != height || !WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp)) {
    return Damaged("WebP", "bad picture data");
  }
  StoredImage stored{Image(size)};
  FlattenToRgb(rgba, FourthChannel::kAlpha, size.pixels(), stored.image.row(0));

  if (WebPChunkIterator exif{};
      WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif)) {
    stored.orientation =
        ExifOrientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return stored;
}

}  // namespace tessera
