#pragma once

#include <memory>
#include <vector>

#include "engine/backend/backend.h"
#include "server/scheduler/call.h"
#include "server/scheduler/kv_arbiter.h"
#include "server/scheduler/lane.h"

namespace tessera {

// Shares the device's time equally between the models that have work. It has no thread and no lock
// of its own: whoever drives the device calls it.
class Dispatcher {
 public:
  Dispatcher(Backend& backend, const SchedulerOptions& options)
      : backend_(backend), options_(options) {}

  // A model is known by the address of its options.
  void Add(const QueueOptions& model, Runner& runner, std::shared_ptr<ForwardCall> call);
  void Add(const QueueOptions& model, Decoder& decoder, std::shared_ptr<DecodeCall> call);
  // Drops a model whose calls have all ended. Null drops all, and the KV pool with them.
  void Forget(const QueueOptions* model);

  // Reserves the pool on first use.
  absl::StatusOr<KvArbiter*> Arbiter();

  // Ends what is cancelled or late, trims what is idle, and gives one time slice to the lane that
  // is furthest behind. Returns false if no lane has work.
  bool Step();
  // When Step next has something to trim.
  absl::Time next_trim() const;

 private:
  struct Slot {
    const QueueOptions* model;
    const void* target;  // The runner or the decoder.
    std::unique_ptr<Lane> lane;
    absl::Duration used;  // Device time, on the scale of `level_`.
    absl::Time trim_at = absl::InfiniteFuture();
  };

  template <typename LaneType, typename Target, typename... Arguments>
  LaneType& LaneFor(const QueueOptions& model, Target& target, Arguments&... arguments);
  bool GiveSlice(Slot& slot);

  Backend& backend_;
  const SchedulerOptions& options_;
  std::unique_ptr<KvArbiter> arbiter_;
  std::vector<Slot> slots_;
  std::vector<Slot*> busy_;
  absl::Duration level_;  // What the lane last served had used. Idle lanes save up no time.
};

}  // namespace tessera
