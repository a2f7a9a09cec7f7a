#include <libdeflate.h>
#include <spng.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "engine/image/codec.h"
#include "engine/image/formats.h"
#include "engine/image/mask_stream.h"
#include "engine/image/orientation.h"
#include "engine/image/pixel_kernels.h"
#include "engine/image/plain_png.h"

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

// With PNG's "up" filter: each byte less the one above it.
std::string CompressImage(const Image& image) {
  const size_t stride = image.stride();
  Raster<uint8_t, 1> filtered({static_cast<int>(1 + stride), image.height()});
  const size_t bytes = filtered.samples().size();
  const std::vector<uint8_t> zeros(stride);
  for (int y = 0; y < image.height(); ++y) {
    const uint8_t* above = y > 0 ? image.row(y - 1) : zeros.data();
    *filtered.row(y) = SPNG_FILTER_UP;
    std::transform(image.row(y), image.row(y) + stride, above, filtered.at(1, y), std::minus());
  }

  const std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor(
      libdeflate_alloc_compressor(/*compression_level=*/1), libdeflate_free_compressor);
  const size_t bound = libdeflate_zlib_compress_bound(compressor.get(), bytes);
  std::string packed(bound, 0);
  packed.resize(
      libdeflate_zlib_compress(compressor.get(), filtered.row(0), bytes, packed.data(), bound));
  return packed;
}

std::string Assemble(ImageSize size, char depth, char colour_type, std::string_view compressed) {
  std::string header;
  AppendBigEndian(size.width, header);
  AppendBigEndian(size.height, header);
  header += {depth, colour_type, 0, 0, 0};
  std::string file = "\x89PNG\r\n\x1A\n";
  AppendChunk("IHDR", header, file);
  AppendChunk("IDAT", compressed, file);
  AppendChunk("IEND", "", file);
  return file;
}

}  // namespace

absl::StatusOr<StoredImage> ReadPng(std::string_view file) {
  TESSERA_ASSIGN_OR_RETURN(const OpenPng png, Open(file));
  const bool has_alpha = png.header.color_type == SPNG_COLOR_TYPE_TRUECOLOR_ALPHA;
  if (png.header.bit_depth == 8 && png.header.interlace_method == SPNG_INTERLACE_NONE &&
      (has_alpha || png.header.color_type == SPNG_COLOR_TYPE_TRUECOLOR)) {
    if (auto plain = ReadPlainPng(file, png.size, has_alpha ? 4 : 3)) return *std::move(plain);
  }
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

std::string EncodePng(const Image& image) {
  return Assemble(image.size(), 8, SPNG_COLOR_TYPE_TRUECOLOR, CompressImage(image));
}

std::string EncodePng(const Mask& mask) {
  return Assemble(mask.size(), 16, SPNG_COLOR_TYPE_GRAYSCALE, CompressMask(mask));
}

}  // namespace tessera
