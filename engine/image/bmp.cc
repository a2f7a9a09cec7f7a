// Uncompressed Windows bitmaps: a palette, or 16, 24 or 32 bits a pixel.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "engine/base/numeric.h"
#include "engine/image/formats.h"
#include "engine/image/pixel_kernels.h"

namespace tessera {
namespace {

constexpr size_t kFileHeaderBytes = 14;
constexpr size_t kInfoHeaderBytes = 40;  // Later versions of the header extend this one.
constexpr uint32_t kPlain = 0;
constexpr uint32_t kBitFields = 3;

// Which bits of a pixel hold red, green, blue and alpha.
using Fields = std::array<uint32_t, 4>;

Fields ReadFields(std::string_view file, size_t header_bytes, uint32_t compression) {
  if (compression == kPlain) return {0x7C00, 0x3E0, 0x1F, 0};  // Read only for 16 bits.
  Fields fields{};
  const int count = header_bytes >= kInfoHeaderBytes + sizeof(Fields) ? 4 : 3;
  for (int c = 0; c < count; ++c) {
    fields[c] = ReadUnsigned(file, kFileHeaderBytes + kInfoHeaderBytes + 4 * c, 4);
  }
  return fields;
}

void ExpandFields(std::string_view row, int bytes, const Fields& fields, std::span<uint8_t> rgba) {
  for (size_t x = 0; x < rgba.size() / 4; ++x) {
    const uint32_t pixel = ReadUnsigned(row, x * bytes, bytes);
    for (int c = 0; c < 4; ++c) {
      rgba[4 * x + c] = fields[c] ? uint64_t{pixel & fields[c]} * 255 / fields[c] : 255;
    }
  }
}

void SwapRedAndBlue(std::string_view from, int step, int count, uint8_t* to) {
  for (int x = 0; x < count; ++x) {
    for (int c = 0; c < 3; ++c) to[3 * x + c] = from[step * x + 2 - c];
  }
}

void LookUpPalette(std::string_view row, int bits, const uint8_t* palette, int count, uint8_t* to) {
  for (int x = 0; x < count; ++x) {
    const auto byte = static_cast<uint8_t>(row[x * bits / 8]);
    const int index = (byte >> (8 - bits - x * bits % 8)) & ((1 << bits) - 1);
    std::memcpy(to + 3 * x, palette + 3 * index, 3);
  }
}

}  // namespace

absl::StatusOr<StoredImage> ReadBmp(std::string_view file) {
  const size_t pixels_at = ReadUnsigned(file, 10, 4);
  const size_t header_bytes = ReadUnsigned(file, 14, 4);
  const size_t palette_at = kFileHeaderBytes + header_bytes;
  if (palette_at > pixels_at || pixels_at > file.size()) return Damaged("BMP", "bad header");
  const int64_t width = static_cast<int32_t>(ReadUnsigned(file, 18, 4));
  const int64_t height = static_cast<int32_t>(ReadUnsigned(file, 22, 4));  // Negative: top first.
  const int bits = static_cast<int>(ReadUnsigned(file, 28, 2));
  const uint32_t compression = ReadUnsigned(file, 30, 4);

  const bool indexed = bits == 1 || bits == 2 || bits == 4 || bits == 8;
  const bool known = compression == kPlain
                         ? indexed || bits == 16 || bits == 24 || bits == 32
                         : compression == kBitFields && (bits == 16 || bits == 32);
  if (header_bytes < kInfoHeaderBytes || !known) {
    return InvalidArgument("only uncompressed Windows BMP files are supported; this one has a ",
                           header_bytes, "-byte header, compression ", compression, " and ", bits,
                           " bits a pixel");
  }
  TESSERA_ASSIGN_OR_RETURN(const ImageSize size, CheckedSize(width, std::abs(height)));
  const size_t row_bytes = DivideUp(size.width * bits, 32) * 4;
  if (file.size() - pixels_at < row_bytes * size.height) return Damaged("BMP", "rows are missing");

  std::array<uint8_t, 3 * 256> palette{};
  const size_t colours = std::min<size_t>((pixels_at - palette_at) / 4, 256);
  if (indexed && colours == 0) return Damaged("BMP", "no palette");
  SwapRedAndBlue(file.substr(palette_at), 4, static_cast<int>(colours), palette.data());
  const Fields fields = ReadFields(file, header_bytes, compression);

  StoredImage stored{Image(size)};
  std::vector<uint8_t> rgba(4 * size.width);
  for (int y = 0; y < size.height; ++y) {
    const size_t stored_row = height < 0 ? y : size.height - 1 - y;
    const std::string_view row = file.substr(pixels_at + stored_row * row_bytes, row_bytes);
    uint8_t* out = stored.image.row(y);
    if (indexed) {
      LookUpPalette(row, bits, palette.data(), size.width, out);
    } else if (compression == kPlain && bits >= 24) {
      SwapRedAndBlue(row, bits / 8, size.width, out);
    } else {
      ExpandFields(row, bits / 8, fields, rgba);
      FlattenToRgb(rgba.data(), FourthChannel::kAlpha, size.width, out);
    }
  }
  return stored;
}

}  // namespace tessera
