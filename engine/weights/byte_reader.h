#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace tessera {

// Reads little-endian fields in order. Reading past the end gives zeros and clears ok().
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, uint64_t start = 0) : rest_(bytes) { Take(start); }

  std::string_view Take(uint64_t count) {
    ok_ = ok_ && count <= rest_.size();
    const std::string_view taken = rest_.substr(0, ok_ ? count : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // `width` is at most 8 bytes.
  uint64_t Unsigned(int width) {
    uint64_t value = 0;
    if (const std::string_view bytes = Take(width); !bytes.empty()) {
      std::memcpy(&value, bytes.data(), bytes.size());
    }
    return value;
  }

  std::string_view rest() const { return rest_; }
  bool ok() const { return ok_; }

 private:
  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace tessera
