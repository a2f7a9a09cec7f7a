// Page accounting: who holds which part of a device's KV memory. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "engine/backend/backend.h"

namespace tessera {

// One buffer, from which every model takes reference-counted pages of its own size. A page is named
// by its offset in units of kPageAlignment, and sizes are multiples of that.
class KvPool {
 public:
  struct Held {
    int32_t page = 0;
    size_t bytes = 0;
  };

  static absl::StatusOr<std::unique_ptr<KvPool>> Create(Backend& backend, size_t bytes);

  std::byte* data() const { return buffer_->data(); }
  size_t size() const { return size_; }
  size_t free_bytes() const { return free_bytes_; }

  // Takes the lowest address that fits, so that most of a large pool is never touched.
  std::optional<int32_t> Allocate(size_t bytes);
  void Retain(int32_t page) { ++extra_owners_[page]; }
  // Returns whether that was the last owner.
  bool Release(int32_t page, size_t bytes);
  bool IsShared(int32_t page) const { return extra_owners_.contains(page); }
  void Copy(int32_t to, int32_t from, size_t bytes);

  // `pages` are all that are held, by one owner each. Moves them to the start and gives the rest of
  // the physical memory back, unless that would copy more than it frees.
  void Shrink(std::span<Held* const> pages);

 private:
  KvPool(Backend& backend, std::unique_ptr<Buffer> buffer, size_t size);

  std::byte* Address(int32_t page) const { return data() + page * kPageAlignment; }

  Backend& backend_;
  std::unique_ptr<Buffer> buffer_;
  size_t size_;
  size_t free_bytes_;
  size_t touched_bytes_ = 0;
  std::map<int32_t, int32_t> gaps_;  // End -> start. No two touch.
  std::unordered_map<int32_t, int> extra_owners_;
};

}  // namespace tessera
