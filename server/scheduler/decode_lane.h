#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "engine/runtime/decode_step.h"
#include "engine/runtime/decoder.h"
#include "engine/runtime/generation.h"
#include "server/scheduler/call.h"
#include "server/scheduler/kv_arbiter.h"
#include "server/scheduler/lane.h"

namespace tessera {

// Continuous batching. Each step takes the newest token of every running sequence, and as much of
// the new prompts as fits its time. Steps of the encoder, if there is one, come in between.
class DecodeLane final : public Lane {
 public:
  DecodeLane(Decoder& decoder, KvArbiter& arbiter, const SchedulerOptions& options,
             ModelObserver& observer);

  // Fails the call at once if an item can never fit the pool.
  void Add(std::shared_ptr<DecodeCall> call);

  bool Sweep(absl::Time now) override;
  bool Work(absl::Time until) override;
  void Report() override;
  void Trim() override;

 private:
  struct Sequence {
    Sequence(ItemOf<DecodeCall> taken, PageAccount& account, KvArbiter& arbiter);

    ItemOf<DecodeCall> origin;
    Generation generation;
    KvArbiter::Claim claim;
    std::optional<absl::Time> last_token;
    bool finished = false;
  };

  // A sequence's part in the current step.
  struct Member {
    Sequence* sequence;
    std::vector<Chunk> chunks;
    std::vector<Generation::Row> wanted;
  };

  void ReservePages();
  Member& Join(Sequence& sequence);
  void PlanEncoding(const std::vector<Sequence*>& ready);
  void PlanDecoding(const std::vector<Sequence*>& ready);
  int PrefillRows(int decode_rows, int prompts) const;
  void PlanStep();
  absl::Status Start(std::span<const Chunk> chunks);
  absl::Status StartMembers();
  bool StartStep();
  void ScoreRows(int first, const TensorView& logits);
  void Advance(Sequence& sequence, absl::Time now);
  void EndStep();
  void DropEnded();

  Decoder& decoder_;
  KvArbiter& arbiter_;
  const SchedulerOptions& options_;
  ModelObserver& observer_;
  PageAccount account_;
  size_t reported_bytes_ = 0;
  CallQueue<DecodeCall> queue_;
  std::list<Sequence> sequences_;  // Oldest first.

  const double row_cost_;
  const double head_cost_;
  Pace encoder_pace_;
  Pace decoder_pace_;
  absl::Duration decode_time_;  // Of the last step that read no prompt.

  // The current step, if there are members; otherwise the last.
  enum class Kind : uint8_t { kEncode, kPrefill, kDecode };
  Kind kind_ = Kind::kDecode;
  DecodeStep step_;
  std::vector<Member> members_;
  std::vector<std::pair<Sequence*, Generation::Row>> wanted_;
  double step_cost_ = 0;
  absl::Duration step_time_;
};

}  // namespace tessera
