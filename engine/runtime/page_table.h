// Which pages a sequence holds. Not thread-safe.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/runtime/kv_pool.h"
#include "engine/runtime/prefix_cache.h"

namespace tessera {

// One model's use of a pool.
struct PageAccount {
  KvPool& pool;
  std::array<size_t, kCaches> page_bytes;
  PrefixCache* prefixes = nullptr;  // The pool's, if it has one. Knows the model by this account.
  size_t held_bytes = 0;            // Without idle pages.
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
  // shared. False if the pool runs out even without its idle pages; the call may then be repeated.
  [[nodiscard]] bool Extend(int from, int to);
  // Keeps the pages that hold the first `positions`.
  void Truncate(int positions);
  void Clear() { Truncate(0); }

  // Goes through the full pages of `tokens`, taking the prefix cache's page where it has one, and
  // otherwise giving it ours if that lies within the `computed` positions. Needs a table that
  // shares nothing but cached pages, and is not in use by a run.
  void Exchange(const std::string& scope, std::span<const int32_t> tokens, int computed);
  // The leading positions whose pages are in the prefix cache.
  int cached() const { return static_cast<int>(entries_.size()) * kPageTokens; }
  // The key of the page that follows those, which `tokens` must fill.
  PrefixCache::Key NextKey(const std::string& scope, std::span<const int32_t> tokens) const;

 private:
  size_t page_bytes() const { return account_->page_bytes[cache_]; }
  std::optional<int32_t> Allocate();
  void Release(int32_t page);

  PageAccount* account_;
  int cache_;
  std::vector<int32_t> pages_;
  std::vector<PrefixCache::Entry*> entries_;  // Of the leading pages.
};

}  // namespace tessera
