// Finds full KV pages again by their tokens. Not thread-safe.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <string>
#include <unordered_map>

#include "engine/runtime/kv_pool.h"

namespace tessera {

// A tree of pages for all the models of a pool, in which each page continues its parent. A page
// that nobody holds is idle, and stays until it is the least recently used and room is needed.
// Whoever holds a page must hold its parent and release that later, so leaves always go first.
class PrefixCache {
 public:
  // Compared in full, so that no collision of hashes can hand out another text's page.
  struct Key {
    const void* model = nullptr;
    const void* parent = nullptr;
    std::string scope;  // Only of a page without a parent.
    std::array<int32_t, kPageTokens> tokens = {};

    bool operator==(const Key&) const = default;
  };

  struct Hash {
    size_t operator()(const Key& key) const;
  };

  class Entry {
   public:
    // May change while the entry is idle.
    int32_t page() const { return held_.page; }

   private:
    friend class PrefixCache;

    const Key* key_ = nullptr;
    KvPool::Held held_;
    int holders_ = 1;
    std::list<Entry*>::iterator idle_place_;
  };

  PrefixCache(KvPool& pool, size_t most_idle_bytes)
      : pool_(pool), most_idle_bytes_(most_idle_bytes) {}

  bool enabled() const { return most_idle_bytes_ > 0; }
  size_t idle_bytes() const { return idle_bytes_; }
  // Whether anybody holds a page of the pool, cached or not.
  bool IsPoolInUse() const { return pool_.free_bytes() + idle_bytes_ < pool_.size(); }

  Entry* Find(const Key& key);
  // Takes over a page from its only owner, who then holds the entry. The key must be new.
  Entry& Insert(Key key, KvPool::Held page);
  // Returns whether the entry was idle.
  bool Hold(Entry& entry);
  // Returns whether that was the last holder. The entry may be gone afterwards.
  bool Release(Entry& entry);

  // Frees the least recently used idle page, if there is one.
  bool EvictOne();
  // Frees the idle pages of a model, or with null of all.
  void Forget(const void* model);
  // If the pool is not in use, gives back the memory that the idle pages do not need.
  void Trim();

 private:
  void Evict(Entry& entry);

  KvPool& pool_;
  const size_t most_idle_bytes_;
  std::unordered_map<Key, Entry, Hash> entries_;
  std::list<Entry*> idle_;  // Least recently used first.
  size_t idle_bytes_ = 0;
};

}  // namespace tessera
