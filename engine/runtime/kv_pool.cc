#include "engine/runtime/kv_pool.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

namespace tessera {
namespace {

int32_t Units(size_t bytes) { return static_cast<int32_t>(bytes / kPageAlignment); }

}  // namespace

absl::StatusOr<std::unique_ptr<KvPool>> KvPool::Create(Backend& backend, size_t bytes) {
  constexpr size_t kMostUnits = std::numeric_limits<int32_t>::max();
  const size_t size = std::clamp<size_t>(bytes / kPageAlignment, 1, kMostUnits) * kPageAlignment;
  absl::StatusOr<std::unique_ptr<Buffer>> buffer = backend.Allocate(size);
  if (!buffer.ok()) return WithContext(buffer.status(), Cat("a KV cache of ", size, " bytes"));
  return std::unique_ptr<KvPool>(new KvPool(backend, *std::move(buffer), size));
}

KvPool::KvPool(Backend& backend, std::unique_ptr<Buffer> buffer, size_t size)
    : backend_(backend),
      buffer_(std::move(buffer)),
      size_(size),
      free_bytes_(size),
      gaps_{{Units(size), 0}} {}

std::optional<int32_t> KvPool::Allocate(size_t bytes) {
  if (bytes > free_bytes_) return std::nullopt;
  const int32_t units = Units(bytes);
  const auto gap = std::ranges::find_if(
      gaps_, [&](const auto& candidate) { return candidate.first - candidate.second >= units; });
  if (gap == gaps_.end()) return std::nullopt;
  auto& [end, start] = *gap;
  const int32_t page = std::exchange(start, start + units);
  if (start == end) gaps_.erase(gap);
  free_bytes_ -= bytes;
  return page;
}

bool KvPool::Release(int32_t page, size_t bytes) {
  if (const auto owners = extra_owners_.find(page); owners != extra_owners_.end()) {
    if (--owners->second == 0) extra_owners_.erase(owners);
    return false;
  }
  int32_t start = page;
  if (const auto before = gaps_.find(page); before != gaps_.end()) {
    start = before->second;
    gaps_.erase(before);
  }
  const int32_t end = page + Units(bytes);
  if (const auto after = gaps_.upper_bound(end); after != gaps_.end() && after->second == end) {
    after->second = start;
  } else {
    gaps_.emplace_hint(after, end, start);
  }
  free_bytes_ += bytes;
  return true;
}

void KvPool::Copy(int32_t to, int32_t from, size_t bytes) {
  backend_.Copy(data() + to * kPageAlignment, data() + from * kPageAlignment, bytes);
}

void KvPool::DiscardIfEmpty() {
  if (free_bytes_ == size_) buffer_->Discard();
}

PageTable::PageTable(PageAccount& account, int cache) : account_(&account), cache_(cache) {}

PageTable PageTable::Share(int positions) const {
  PageTable other(*account_, cache_);
  other.pages_.assign(pages_.begin(), pages_.begin() + DivideUp(positions, kPageTokens));
  for (const int32_t page : other.pages_) account_->pool.Retain(page);
  return other;
}

bool PageTable::Extend(int from, int to) {
  if (from % kPageTokens != 0) {
    if (int32_t& continued = pages_[from / kPageTokens]; account_->pool.IsShared(continued)) {
      const std::optional<int32_t> copy = Allocate();
      if (!copy) return false;
      account_->pool.Copy(*copy, continued, account_->page_bytes[cache_]);
      Release(std::exchange(continued, *copy));
    }
  }
  while (std::ssize(pages_) < DivideUp(to, kPageTokens)) {
    const std::optional<int32_t> page = Allocate();
    if (!page) return false;
    pages_.push_back(*page);
  }
  return true;
}

void PageTable::Clear() {
  for (const int32_t page : pages_) Release(page);
  pages_.clear();
}

std::optional<int32_t> PageTable::Allocate() {
  const size_t bytes = account_->page_bytes[cache_];
  const std::optional<int32_t> page = account_->pool.Allocate(bytes);
  if (page) account_->held_bytes += bytes;
  return page;
}

void PageTable::Release(int32_t page) {
  const size_t bytes = account_->page_bytes[cache_];
  if (account_->pool.Release(page, bytes)) account_->held_bytes -= bytes;
}

}  // namespace tessera
