#include "engine/runtime/page_table.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tessera {

PageTable::PageTable(PageAccount& account, int cache) : account_(&account), cache_(cache) {}

PageTable PageTable::Share(int positions) const {
  PageTable other(*account_, cache_);
  const size_t count = DivideUp(positions, kPageTokens);
  other.pages_.assign(pages_.begin(), pages_.begin() + count);
  other.entries_.assign(entries_.begin(), entries_.begin() + std::min(count, entries_.size()));
  for (PrefixCache::Entry* entry : other.entries_) account_->prefixes->Hold(*entry);
  for (size_t i = other.entries_.size(); i < count; ++i) account_->pool.Retain(pages_[i]);
  return other;
}

bool PageTable::Extend(int from, int to) {
  TESSERA_CHECK(from >= cached());
  if (from % kPageTokens != 0) {
    if (int32_t& continued = pages_[from / kPageTokens]; account_->pool.IsShared(continued)) {
      const std::optional<int32_t> copy = Allocate();
      if (!copy) return false;
      account_->pool.Copy(*copy, continued, page_bytes());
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

void PageTable::Truncate(int positions) {
  for (; std::ssize(pages_) > DivideUp(positions, kPageTokens); pages_.pop_back()) {
    if (pages_.size() > entries_.size()) {
      Release(pages_.back());
    } else {
      if (account_->prefixes->Release(*entries_.back())) account_->held_bytes -= page_bytes();
      entries_.pop_back();
    }
  }
}

PrefixCache::Key PageTable::NextKey(const std::string& scope,
                                    std::span<const int32_t> tokens) const {
  PrefixCache::Key key{.model = account_};
  if (entries_.empty()) {
    key.scope = scope;
  } else {
    key.parent = entries_.back();
  }
  std::ranges::copy(tokens.subspan(cached(), kPageTokens), key.tokens.begin());
  return key;
}

void PageTable::Exchange(const std::string& scope, std::span<const int32_t> tokens, int computed) {
  PrefixCache& prefixes = *account_->prefixes;
  while (cached() + kPageTokens <= std::ssize(tokens)) {
    const size_t index = entries_.size();
    PrefixCache::Key key = NextKey(scope, tokens);
    PrefixCache::Entry* entry = prefixes.Find(key);
    if (entry == nullptr) {
      if (cached() + kPageTokens > computed) return;
      entry = &prefixes.Insert(std::move(key), {pages_[index], page_bytes()});
    } else {
      if (prefixes.Hold(*entry)) account_->held_bytes += page_bytes();
      if (index == pages_.size()) {
        pages_.push_back(entry->page());
      } else {
        Release(std::exchange(pages_[index], entry->page()));
      }
    }
    entries_.push_back(entry);
  }
}

std::optional<int32_t> PageTable::Allocate() {
  do {
    if (const std::optional<int32_t> page = account_->pool.Allocate(page_bytes())) {
      account_->held_bytes += page_bytes();
      return page;
    }
  } while (account_->prefixes != nullptr && account_->prefixes->EvictOne());
  return std::nullopt;
}

void PageTable::Release(int32_t page) {
  if (account_->pool.Release(page, page_bytes())) account_->held_bytes -= page_bytes();
}

}  // namespace tessera
