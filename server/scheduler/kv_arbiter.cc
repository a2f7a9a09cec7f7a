#include "server/scheduler/kv_arbiter.h"

namespace tessera {

KvArbiter::Claim::Claim(KvArbiter& arbiter, Generation& generation)
    : arbiter_(arbiter), generation_(generation) {
  arbiter_.waiting_.push_back(this);
}

KvArbiter::Claim::~Claim() {
  arbiter_.SetStalled(*this, false);
  std::erase(arbiter_.holders_, this);
  std::erase(arbiter_.waiting_, this);
}

void KvArbiter::SetStalled(Claim& claim, bool stalled) {
  stalled_ += stalled - std::exchange(claim.stalled_, stalled);
}

bool KvArbiter::Admit(Claim& claim) {
  if (waiting_.front() != &claim || stalled_ > 0) return false;
  // Each holder is left a page to grow into, or the newcomer would soon be turned out again.
  size_t needed = claim.generation_.BytesToResume();
  for (const Claim* holder : holders_) needed += holder->generation_.page_bytes();
  if (needed > pool_->free_bytes() + prefixes_.idle_bytes()) return false;
  if (!claim.generation_.Reserve()) {
    if (!holders_.empty()) return false;
    // Cached pages lie scattered among gaps too small to use, so it starts from an empty pool.
    prefixes_.Forget(nullptr);
    if (!claim.generation_.Reserve()) return false;
  }
  waiting_.pop_front();
  holders_.push_back(&claim);
  return true;
}

bool KvArbiter::Reserve(Claim& claim) {
  while (claim.generation_.resident()) {
    const bool reserved = claim.generation_.Reserve();
    SetStalled(claim, !reserved);
    if (reserved) return true;
    // The only holder gives up its own pages: they lie scattered among gaps that other models'
    // pages have left, and it starts again from an empty pool.
    Claim& youngest = *holders_.back();
    if (youngest.pinned || (&youngest == &claim && holders_.size() > 1)) return false;
    SetStalled(youngest, false);
    youngest.generation_.Evict();
    holders_.pop_back();
    waiting_.push_front(&youngest);
  }
  return Admit(claim);
}

}  // namespace tessera
