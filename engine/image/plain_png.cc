#include "engine/image/plain_png.h"

#include <libdeflate.h>
#include <spng.h>

#include <bit>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "engine/image/orientation.h"
#include "engine/image/pixel_kernels.h"

namespace tessera {
namespace {

struct Chunks {
  std::string pixels;  // Still compressed.
  std::string_view exif;
};

std::optional<Chunks> ReadChunks(std::string_view file) {
  constexpr size_t kSignatureAndHeader = 33;
  constexpr size_t kFraming = 12;  // A length and a type before the data, and a checksum after.
  Chunks chunks;
  chunks.pixels.reserve(file.size());
  for (file.remove_prefix(kSignatureAndHeader); file.size() >= kFraming;) {
    const size_t length = ReadUnsigned(file, 0, 4, /*big_endian=*/true);
    if (length > file.size() - kFraming ||
        libdeflate_crc32(0, &file[4], 4 + length) !=
            ReadUnsigned(file, 8 + length, 4, /*big_endian=*/true)) {
      break;
    }
    const std::string_view type = file.substr(4, 4);
    const std::string_view data = file.substr(8, length);
    file.remove_prefix(kFraming + length);
    if (type == "IEND") return chunks;
    if (type == "IDAT") {
      chunks.pixels += data;
    } else if (type == "eXIf" && chunks.exif.empty()) {
      chunks.exif = data;
    } else if (type == "tRNS" || !absl::ascii_islower(type[0])) {  // A capital marks it essential.
      break;
    }
  }
  return std::nullopt;
}

// Each pixel is predicted from the one before it, so a vector holds a single pixel.
using Pixel = int16_t __attribute__((vector_size(16)));
using PixelBytes = uint8_t __attribute__((vector_size(16)));
using PixelWords = uint32_t __attribute__((vector_size(16)));

Pixel LoadPixel(const uint8_t* from) {
  uint32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return std::bit_cast<Pixel>(__builtin_shufflevector(std::bit_cast<PixelBytes>(PixelWords{word}),
                                                      PixelBytes{}, 0, 16, 1, 17, 2, 18, 3, 19, 4,
                                                      20, 5, 21, 6, 22, 7, 23));
}

void StorePixel(Pixel pixel, uint8_t* to) {
  using Narrow = uint8_t __attribute__((vector_size(8)));
  const Narrow bytes = __builtin_convertvector(pixel, Narrow);
  std::memcpy(to, &bytes, 4);
}

Pixel Magnitude(Pixel x) { return x > -x ? x : -x; }

// The neighbour nearest to left + above - corner.
Pixel Paeth(Pixel left, Pixel above, Pixel corner) {
  const Pixel from_left = Magnitude(above - corner);
  const Pixel from_above = Magnitude(left - corner);
  const Pixel from_corner = Magnitude(left + (above - corner - corner));
  const Pixel from_other = from_above < from_corner ? from_above : from_corner;
  const Pixel other = from_above > from_corner ? corner : above;
  return from_left > from_other ? other : left;
}

struct Row {
  const uint8_t* filtered;
  const uint8_t* above;
  uint8_t* out;
  size_t bytes;
  int channels;
};

// With three channels, this reads and writes a byte past the row.
template <typename Predict>
void AddPredictions(Row row, Predict predict) {
  Pixel left = {};
  Pixel corner = {};
  for (size_t i = 0; i < row.bytes; i += row.channels) {
    const Pixel above = LoadPixel(row.above + i);
    left = (LoadPixel(row.filtered + i) + predict(left, above, corner)) & 255;
    corner = above;
    StorePixel(left, row.out + i);
  }
}

bool Unfilter(int filter, Row row) {
  switch (filter) {
    case SPNG_FILTER_NONE:
      std::memcpy(row.out, row.filtered, row.bytes);
      return true;
    case SPNG_FILTER_SUB:
      AddPredictions(row, [](Pixel left, Pixel, Pixel) { return left; });
      return true;
    case SPNG_FILTER_UP:
      for (size_t i = 0; i < row.bytes; ++i) row.out[i] = row.filtered[i] + row.above[i];
      return true;
    case SPNG_FILTER_AVERAGE:
      AddPredictions(row, [](Pixel left, Pixel above, Pixel) { return (left + above) >> 1; });
      return true;
    case SPNG_FILTER_PAETH:
      AddPredictions(row, Paeth);
      return true;
    default:
      return false;
  }
}

}  // namespace

std::optional<StoredImage> ReadPlainPng(std::string_view file, ImageSize size, int channels) {
  std::optional<Chunks> chunks = ReadChunks(file);
  if (!chunks) return std::nullopt;
  const size_t row_bytes = static_cast<size_t>(size.width) * channels;
  Raster<uint8_t, 1> filtered({static_cast<int>(1 + row_bytes), size.height});
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (libdeflate_zlib_decompress(inflater.get(), chunks->pixels.data(), chunks->pixels.size(),
                                 filtered.row(0), filtered.samples().size(),
                                 nullptr) != LIBDEFLATE_SUCCESS) {
    return std::nullopt;
  }
  const int orientation = ExifOrientation(chunks->exif);
  chunks.reset();

  StoredImage stored{Image(size), orientation};
  std::vector<uint8_t> above(row_bytes + 1);
  std::vector<uint8_t> row(row_bytes + 1);
  for (int y = 0; y < size.height; ++y) {
    if (!Unfilter(*filtered.row(y),
                  {filtered.at(1, y), above.data(), row.data(), row_bytes, channels})) {
      return std::nullopt;
    }
    if (channels == 4) {
      FlattenToRgb(row.data(), FourthChannel::kAlpha, size.width, stored.image.row(y));
    } else {
      std::memcpy(stored.image.row(y), row.data(), row_bytes);
    }
    row.swap(above);
  }
  return stored;
}

}  // namespace tessera
