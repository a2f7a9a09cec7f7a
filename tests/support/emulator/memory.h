#pragma once

#include <cstddef>

namespace tessera::emulator {

// Every float, and every bfloat16, made of this byte is a NaN.
inline constexpr int kPoison = 0xFF;

// Memory between two inaccessible pages. It ends as near the second as its alignment allows.
class GuardedMemory {
 public:
  GuardedMemory(size_t bytes, size_t alignment);
  ~GuardedMemory();
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  bool Contains(const void* first, size_t bytes) const;
  // Whether nothing has been written between the end and the inaccessible page.
  bool Intact() const;
  void SetAccessible(bool accessible) const;

 private:
  size_t size_;
  size_t slack_;
  size_t mapped_;
  std::byte* mapping_;
  std::byte* data_;
};

}  // namespace tessera::emulator
