#pragma once

#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "engine/runtime/generation.h"
#include "engine/runtime/prefix_cache.h"

namespace tessera {

// Decides which generations hold KV pages, across all the models of a device. Age decides: every
// holder is older than every one that waits, and the youngest holder is the first to lose its
// pages. So the oldest can always go on, given that it fits the pool alone.
class KvArbiter {
 public:
  // A generation's place in the order, from its construction to its destruction.
  class Claim {
   public:
    Claim(KvArbiter& arbiter, Generation& generation);
    ~Claim();
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

    // Gets the pages for the generation's pending rows, or returns false if it has to wait.
    bool Reserve() { return generation_.reserved() || arbiter_.Reserve(*this); }

    // Set while a run, which may be paused, uses the pages: they cannot be taken away then.
    bool pinned = false;

   private:
    friend class KvArbiter;

    KvArbiter& arbiter_;
    Generation& generation_;
    bool stalled_ = false;  // Holds pages, and waits for more.
  };

  KvArbiter(std::unique_ptr<KvPool> pool, size_t prefix_cache_bytes)
      : pool_(std::move(pool)), prefixes_(*pool_, prefix_cache_bytes) {}

  KvPool& pool() const { return *pool_; }
  PrefixCache& prefixes() { return prefixes_; }

 private:
  bool Reserve(Claim& claim);
  bool Admit(Claim& claim);
  void SetStalled(Claim& claim, bool stalled);

  std::unique_ptr<KvPool> pool_;
  PrefixCache prefixes_;
  std::vector<Claim*> holders_;  // Both oldest first.
  std::deque<Claim*> waiting_;
  int stalled_ = 0;
};

}  // namespace tessera
