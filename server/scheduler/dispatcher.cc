#include "server/scheduler/dispatcher.h"

#include <algorithm>
#include <utility>

#include "server/scheduler/decode_lane.h"
#include "server/scheduler/forward_lane.h"

namespace tessera {

template <typename LaneType, typename Target, typename... Arguments>
LaneType& Dispatcher::LaneFor(const QueueOptions& model, Target& target, Arguments&... arguments) {
  auto slot = std::ranges::find(slots_, &target, &Slot::target);
  if (slot == slots_.end()) {
    auto lane = std::make_unique<LaneType>(target, arguments..., options_, *model.observer);
    slot = slots_.insert(slot, {&model, &target, std::move(lane)});
  }
  TESSERA_CHECK(slot->model == &model);
  return static_cast<LaneType&>(*slot->lane);
}

void Dispatcher::Add(const QueueOptions& model, Runner& runner, std::shared_ptr<ForwardCall> call) {
  LaneFor<ForwardLane>(model, runner).Add(std::move(call));
}

void Dispatcher::Add(const QueueOptions& model, Decoder& decoder,
                     std::shared_ptr<DecodeCall> call) {
  if (const absl::StatusOr<KvArbiter*> arbiter = Arbiter(); arbiter.ok()) {
    LaneFor<DecodeLane>(model, decoder, **arbiter).Add(std::move(call));
  } else {
    call->Fail(arbiter.status());
  }
}

void Dispatcher::Forget(const QueueOptions* model) {
  std::erase_if(slots_, [&](const Slot& slot) { return model == nullptr || slot.model == model; });
  if (model == nullptr) arbiter_ = nullptr;
  if (arbiter_ != nullptr) arbiter_->prefixes().Trim();
}

absl::StatusOr<KvArbiter*> Dispatcher::Arbiter() {
  if (arbiter_ == nullptr) {
    const size_t bytes =
        options_.kv_cache_bytes > 0 ? options_.kv_cache_bytes : backend_.AvailableBytes() / 2;
    TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<KvPool> pool, KvPool::Create(backend_, bytes));
    const size_t prefix_bytes =
        options_.prefix_cache_bytes.value_or(std::max(bytes / 16, size_t{256} << 20));
    arbiter_ = std::make_unique<KvArbiter>(std::move(pool), prefix_bytes);
  }
  return arbiter_.get();
}

bool Dispatcher::GiveSlice(Slot& slot) {
  const absl::Time start = options_.clock();
  if (!slot.lane->Work(start + options_.time_slice)) return false;
  const absl::Time end = options_.clock();
  level_ = slot.used;
  // A model with several busy lanes gets no more than a model with one.
  const int64_t lanes = std::ranges::count(busy_, slot.model, &Slot::model);
  slot.used += std::max(end - start, absl::Microseconds(1)) * lanes;
  slot.trim_at = end + options_.idle_time;
  return true;
}

bool Dispatcher::Step() {
  const absl::Time now = options_.clock();
  busy_.clear();
  for (Slot& slot : slots_) {
    if (slot.lane->Sweep(now)) {
      slot.used = std::max(slot.used, level_);
      busy_.push_back(&slot);
    } else if (now >= slot.trim_at) {
      slot.lane->Trim();
      slot.trim_at = absl::InfiniteFuture();
    }
  }
  std::ranges::sort(busy_, {}, &Slot::used);
  const bool worked = std::ranges::any_of(busy_, [&](Slot* slot) { return GiveSlice(*slot); });
  // The oldest sequence can always get its pages, unless a paused run has them.
  TESSERA_CHECK(worked || busy_.empty());
  for (const Slot& slot : slots_) slot.lane->Report();
  return worked;
}

absl::Time Dispatcher::next_trim() const {
  absl::Time first = absl::InfiniteFuture();
  for (const Slot& slot : slots_) first = std::min(first, slot.trim_at);
  return first;
}

}  // namespace tessera
