// Page accounting: who holds which part of a device's KV memory. Not thread-safe.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/backend/backend.h"

namespace tessera {

// One buffer, from which every model takes reference-counted pages of its own size. A page is named
// by its offset in units of kPageAlignment, and sizes are multiples of that.
class KvPool {
 public:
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

  // Gives the physical memory back if no page is held.
  void DiscardIfEmpty();

 private:
  KvPool(Backend& backend, std::unique_ptr<Buffer> buffer, size_t size);

  Backend& backend_;
  std::unique_ptr<Buffer> buffer_;
  size_t size_;
  size_t free_bytes_;
  std::map<int32_t, int32_t> gaps_;  // End -> start. No two touch.
  std::unordered_map<int32_t, int> extra_owners_;
};

// One model's use of a pool.
struct PageAccount {
  KvPool& pool;
  std::array<size_t, kCaches> page_bytes;
  size_t held_bytes = 0;
};

// The pages of one sequence in one cache. Must not outlive the account.
class PageTable {
 public:
  PageTable(PageAccount& account, int cache);
  PageTable(PageTable&& other) noexcept = default;
  PageTable& operator=(PageTable&&) = delete;
  ~PageTable() { Clear(); }

  std::span<const int32_t> pages() const { return pages_; }

  // Another owner of the pages that hold the first `positions`.
  PageTable Share(int positions) const;
  // Makes room to write positions `from` to `to`, copying the page that `from` continues if it is
  // shared. False if the pool runs out; the call may then be repeated.
  [[nodiscard]] bool Extend(int from, int to);
  void Clear();

 private:
  std::optional<int32_t> Allocate();
  void Release(int32_t page);

  PageAccount* account_;
  int cache_;
  std::vector<int32_t> pages_;
};

}  // namespace tessera
