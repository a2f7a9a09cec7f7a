#include "engine/runtime/prefix_cache.h"

#include <utility>
#include <vector>

#include "absl/hash/hash.h"

namespace tessera {

size_t PrefixCache::Hash::operator()(const Key& key) const {
  return absl::HashOf(key.model, key.parent, key.scope, key.tokens);
}

PrefixCache::Entry* PrefixCache::Find(const Key& key) {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

PrefixCache::Entry& PrefixCache::Insert(Key key, KvPool::Held page) {
  const auto [place, is_new] = entries_.try_emplace(std::move(key));
  TESSERA_CHECK(is_new && !pool_.IsShared(page.page));
  place->second.key_ = &place->first;
  place->second.held_ = page;
  return place->second;
}

bool PrefixCache::Hold(Entry& entry) {
  if (entry.holders_++ > 0) return false;
  idle_.erase(entry.idle_place_);
  idle_bytes_ -= entry.held_.bytes;
  return true;
}

bool PrefixCache::Release(Entry& entry) {
  if (--entry.holders_ > 0) return false;
  entry.idle_place_ = idle_.insert(idle_.end(), &entry);
  idle_bytes_ += entry.held_.bytes;
  while (idle_bytes_ > most_idle_bytes_) EvictOne();
  return true;
}

void PrefixCache::Evict(Entry& entry) {
  idle_.erase(entry.idle_place_);
  idle_bytes_ -= entry.held_.bytes;
  pool_.Release(entry.held_.page, entry.held_.bytes);
  entries_.erase(entries_.find(*entry.key_));
}

bool PrefixCache::EvictOne() {
  if (idle_.empty()) return false;
  Evict(*idle_.front());
  return true;
}

void PrefixCache::Forget(const void* model) {
  for (auto next = idle_.begin(); next != idle_.end();) {
    Entry& entry = **next++;
    if (model == nullptr || entry.key_->model == model) Evict(entry);
  }
}

void PrefixCache::Trim() {
  if (IsPoolInUse()) return;
  std::vector<KvPool::Held*> pages;
  pages.reserve(idle_.size());
  for (Entry* entry : idle_) pages.push_back(&entry->held_);
  pool_.Shrink(pages);
}

}  // namespace tessera
