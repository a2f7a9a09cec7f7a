// One DEFLATE block with the fixed codes of RFC 1951, section 3.2.6, in which every match repeats
// the pixel before it.
#include "engine/image/mask_stream.h"

#include <libdeflate.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

namespace tessera {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kPixelBytes = 2;
constexpr size_t kMinMatch = 3;
constexpr size_t kMaxMatch = 258;
constexpr int kEndOfBlock = 256;

// The first bit of the stream is the lowest.
struct Code {
  uint32_t bits = 0;
  int length = 0;

  constexpr Code Then(Code next) const {
    return {bits | next.bits << length, length + next.length};
  }
};

// Huffman codes go in from their highest bit.
constexpr Code Reversed(uint32_t bits, int length) {
  Code code;
  while (length > 0) code = code.Then({bits >> --length & 1, 1});
  return code;
}

constexpr Code SymbolCode(int symbol) {
  if (symbol < 144) return Reversed(0x30 + symbol, 8);
  if (symbol < 256) return Reversed(0x190 + symbol - 144, 9);
  return symbol < 280 ? Reversed(symbol - 256, 7) : Reversed(0xC0 + symbol - 280, 8);
}

constexpr Code LengthCode(size_t length) {
  if (length == kMaxMatch) return SymbolCode(285);
  const auto offset = static_cast<uint32_t>(length - kMinMatch);
  const int extra = std::max<int>(std::bit_width(offset), 3) - 3;
  return SymbolCode(257 + 4 * extra + (offset >> extra))
      .Then({offset & ((1U << extra) - 1), extra});
}

constexpr auto kLiterals = [] {
  std::array<Code, 256> codes;
  for (int byte = 0; byte < 256; ++byte) codes[byte] = SymbolCode(byte);
  return codes;
}();

constexpr auto kMatches = [] {  // By length.
  std::array<Code, kMaxMatch + 1> codes = {};
  for (size_t length = kMinMatch; length <= kMaxMatch; ++length) {
    codes[length] = LengthCode(length).Then(Reversed(kPixelBytes - 1, 5));
  }
  return codes;
}();

// Writes eight bytes at a time, of which `next` passes the whole ones.
struct BitWriter {
  char* next = nullptr;
  uint64_t pending = 0;
  int count = 0;

  void Put(Code code) {
    pending |= uint64_t{code.bits} << count;
    count += code.length;
    std::memcpy(next, &pending, sizeof(pending));
    next += count >> 3;
    pending >>= count & ~7;
    count &= 7;
  }
};

// How many bytes repeat the pixel before them, up to `limit`. Reads seven bytes past that.
size_t MatchLength(const uint8_t* bytes, size_t limit) {
  for (size_t i = 0; i < limit; i += sizeof(uint64_t)) {
    uint64_t here = 0;
    uint64_t before = 0;
    std::memcpy(&here, bytes + i, sizeof(here));
    std::memcpy(&before, bytes + i - kPixelBytes, sizeof(before));
    if (here != before) return std::min(limit, i + std::countr_zero(here ^ before) / 8);
  }
  return limit;
}

BitWriter PutRow(std::span<const uint8_t> row, BitWriter writer) {
  for (size_t i = 0; i < row.size();) {
    const size_t length =
        i < kPixelBytes ? 0 : MatchLength(&row[i], std::min(kMaxMatch, row.size() - i));
    writer.Put(length < kMinMatch ? kLiterals[row[i]] : kMatches[length]);
    i += length < kMinMatch ? 1 : length;
  }
  return writer;
}

void ToBigEndian(const uint16_t* ids, size_t count, uint8_t* __restrict out) {
  for (size_t i = 0; i < count; ++i) {
    out[2 * i] = ids[i] >> 8;
    out[2 * i + 1] = ids[i];
  }
}

}  // namespace

std::string CompressMask(const Mask& mask) {
  const size_t row_bytes = 1 + kPixelBytes * mask.width();
  std::vector<uint8_t> row(row_bytes + sizeof(uint64_t));  // Its first byte means no filter.
  std::vector<char> coded(2 * row_bytes + 2 * sizeof(uint64_t));
  std::string stream = "\x78\x01";  // zlib's header for its fastest level.
  uint32_t checksum = 1;
  BitWriter writer{.next = coded.data()};
  writer.Put({0b011, 3});  // The last block, with fixed codes.
  for (int y = 0; y < mask.height(); ++y) {
    ToBigEndian(mask.row(y), mask.width(), &row[1]);
    checksum = libdeflate_adler32(checksum, row.data(), row_bytes);
    writer = PutRow({row.data(), row_bytes}, writer);
    stream.append(coded.data(), writer.next);
    writer.next = coded.data();
  }
  writer.Put(SymbolCode(kEndOfBlock));
  writer.Put({0, -writer.count & 7});
  for (int shift = 24; shift >= 0; shift -= 8) writer.Put({checksum >> shift & 255, 8});
  stream.append(coded.data(), writer.next);
  return stream;
}

}  // namespace tessera
