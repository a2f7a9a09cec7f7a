#include <libdeflate.h>
#include <spng.h>

#include <memory>

#include "engine/image/codec.h"
#include "engine/image/formats.h"
#include "engine/image/orientation.h"
#include "engine/image/pixel_kernels.h"

namespace tessera {
namespace {

absl::Status Check(int error) {
  return error == 0 ? absl::OkStatus() : Damaged("PNG", spng_strerror(error));
}

struct OpenPng {
  std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)> context{spng_ctx_new(0), spng_ctx_free};
  spng_ihdr header{};
  ImageSize size;
};

absl::StatusOr<OpenPng> Open(std::string_view file) {
  // Text and colour profiles are compressed, and can unpack to any size.
  constexpr size_t kMaxMetadataBytes = 64 << 20;
  OpenPng png;
  spng_ctx* context = png.context.get();
  TESSERA_RETURN_IF_ERROR(
      Check(spng_set_chunk_limits(context, kMaxMetadataBytes, kMaxMetadataBytes)));
  TESSERA_RETURN_IF_ERROR(Check(spng_set_png_buffer(context, file.data(), file.size())));
  TESSERA_RETURN_IF_ERROR(Check(spng_get_ihdr(context, &png.header)));
  TESSERA_ASSIGN_OR_RETURN(png.size, CheckedSize(png.header.width, png.header.height));
  return png;
}

template <typename Sample, int kChannels>
absl::StatusOr<Raster<Sample, kChannels>> ReadPixels(const OpenPng& png, int format, int flags) {
  Raster<Sample, kChannels> raster(png.size);
  TESSERA_RETURN_IF_ERROR(Check(spng_decode_image(png.context.get(), raster.row(0),
                                                  raster.samples().size_bytes(), format, flags)));
  return raster;
}

absl::StatusOr<Image> ReadOverWhite(const OpenPng& png) {
  spng_trns transparency{};
  const int transparency_error = spng_get_trns(png.context.get(), &transparency);
  if (transparency_error != SPNG_ECHUNKAVAIL) TESSERA_RETURN_IF_ERROR(Check(transparency_error));
  if (transparency_error != 0 && png.header.color_type != SPNG_COLOR_TYPE_GRAYSCALE_ALPHA &&
      png.header.color_type != SPNG_COLOR_TYPE_TRUECOLOR_ALPHA) {
    return ReadPixels<uint8_t, 3>(png, SPNG_FMT_RGB8, 0);
  }
  TESSERA_ASSIGN_OR_RETURN(const auto rgba,
                           ReadPixels<uint8_t, 4>(png, SPNG_FMT_RGBA8, SPNG_DECODE_TRNS));
  Image image(png.size);
  FlattenToRgb(rgba.row(0), FourthChannel::kAlpha, png.size.pixels(), image.row(0));
  return image;
}

void AppendBigEndian(uint32_t value, std::string& out) {
  for (int shift = 24; shift >= 0; shift -= 8) out += static_cast<char>(value >> shift);
}

void AppendChunk(std::string_view type, std::string_view data, std::string& out) {
  AppendBigEndian(data.size(), out);
  const size_t start = out.size();
  out.append(type).append(data);
  AppendBigEndian(libdeflate_crc32(0, out.data() + start, out.size() - start), out);
}

// PNG's "up" filter: each byte, most significant first, less the one above it.
template <typename Sample>
void SubtractRows(const Sample* row, const Sample* above, size_t count, uint8_t* __restrict out) {
  for (size_t i = 0; i < count; ++i) {
    if constexpr (sizeof(Sample) == 2) *out++ = (row[i] >> 8) - (above[i] >> 8);
    *out++ = row[i] - above[i];
  }
}

// Every reply to Segment pays for this, and libspng's encoder filters a byte at a time.
template <typename Sample, int kChannels>
std::string Encode(const Raster<Sample, kChannels>& raster, int colour_type) {
  const size_t row_bytes = 1 + raster.stride() * sizeof(Sample);
  const size_t bytes = row_bytes * raster.height();
  const auto filtered = std::make_unique_for_overwrite<uint8_t[]>(bytes);
  const auto zeros = std::make_unique<Sample[]>(raster.stride());
  for (int y = 0; y < raster.height(); ++y) {
    uint8_t* out = &filtered[y * row_bytes];
    out[0] = SPNG_FILTER_UP;
    SubtractRows(raster.row(y), y > 0 ? raster.row(y - 1) : zeros.get(), raster.stride(), out + 1);
  }

  const std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor(
      libdeflate_alloc_compressor(/*compression_level=*/1), libdeflate_free_compressor);
  const size_t bound = libdeflate_zlib_compress_bound(compressor.get(), bytes);
  const auto packed = std::make_unique_for_overwrite<char[]>(bound);
  const size_t packed_bytes =
      libdeflate_zlib_compress(compressor.get(), filtered.get(), bytes, packed.get(), bound);

  std::string header;
  AppendBigEndian(raster.width(), header);
  AppendBigEndian(raster.height(), header);
  header += {static_cast<char>(8 * sizeof(Sample)), static_cast<char>(colour_type), 0, 0, 0};
  std::string file = "\x89PNG\r\n\x1A\n";
  AppendChunk("IHDR", header, file);
  AppendChunk("IDAT", {packed.get(), packed_bytes}, file);
  AppendChunk("IEND", "", file);
  return file;
}

}  // namespace

absl::StatusOr<StoredImage> ReadPng(std::string_view file) {
  TESSERA_ASSIGN_OR_RETURN(const OpenPng png, Open(file));
  StoredImage stored;
  TESSERA_ASSIGN_OR_RETURN(stored.image, ReadOverWhite(png));
  // This reads on to the end of the file, since EXIF may follow the pixels.
  spng_exif exif{};
  const int error = spng_get_exif(png.context.get(), &exif);
  if (error == SPNG_IO_EOF) return Check(error);
  if (error == 0) stored.orientation = ExifOrientation({exif.data, exif.length});
  return stored;
}

absl::StatusOr<Mask> DecodeMask(std::string_view file) {
  TESSERA_ASSIGN_OR_RETURN(const OpenPng png, Open(file));
  if (png.header.bit_depth != 16 || png.header.color_type != SPNG_COLOR_TYPE_GRAYSCALE) {
    return InvalidArgument("a mask must be a 16-bit grey PNG");
  }
  return ReadPixels<uint16_t, 1>(png, SPNG_FMT_PNG, 0);
}

std::string EncodePng(const Image& image) { return Encode(image, SPNG_COLOR_TYPE_TRUECOLOR); }
std::string EncodePng(const Mask& mask) { return Encode(mask, SPNG_COLOR_TYPE_GRAYSCALE); }

}  // namespace tessera
