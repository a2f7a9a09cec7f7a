#include "engine/runtime/kv_pool.h"

#include <algorithm>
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
  touched_bytes_ = std::max(touched_bytes_, start * kPageAlignment);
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
  backend_.Copy(Address(to), Address(from), bytes);
}

void KvPool::Shrink(std::span<Held* const> pages) {
  const size_t held_bytes = size_ - free_bytes_;
  if (touched_bytes_ <= 2 * held_bytes) return;
  // A buffer can only be discarded whole, so the pages wait in another.
  const absl::StatusOr<std::unique_ptr<Buffer>> spare =
      backend_.Allocate(std::max(held_bytes, kPageAlignment));
  if (!spare.ok()) return;
  size_t end = 0;
  for (Held* held : pages) {
    backend_.Copy((*spare)->data() + end, Address(held->page), held->bytes);
    held->page = Units(end);
    end += held->bytes;
  }
  TESSERA_CHECK(end == held_bytes);
  buffer_->Discard();
  if (end > 0) backend_.Copy(data(), (*spare)->data(), end);
  // The spare must outlive the copies. A fault shows again in the next run.
  backend_.Synchronize().IgnoreError();
  gaps_ = {{Units(size_), Units(end)}};
  touched_bytes_ = end;
}

}  // namespace tessera
