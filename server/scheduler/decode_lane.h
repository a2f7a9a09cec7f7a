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
#include "server/scheduler/step_timing.h"

namespace tessera {

// Continuous batching. Each step takes the newest token of every running sequence, and as much of
// the new prompts as fits its time. Steps of the encoder, if there is one, come in between.
class DecodeLane final : public Lane {
 public:
  DecodeLane(Decoder& decoder, KvArbiter& arbiter, const SchedulerOptions& options,
             ModelObserver& observer);
  ~DecodeLane() override;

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
    size_t first_chunk = 0;
    size_t chunks = 0;
    int drafts = 0;
  };

  void ReservePages();
  Member& Join(Sequence& sequence);
  void PlanEncoding();
  void PlanRows(Sequence& sequence, int rows, int drafts);
  void PlanDecoding();
  void PlanPrompts(std::span<Sequence* const> prompts);
  int PrefillRows() const;
  void PlanStep();
  absl::Status Start(std::span<const Chunk> chunks);
  absl::Status StartMembers();
  bool StartStep();
  void ScoreRows(int first, const TensorView& logits);
  void RecordTime();
  void Advance(const Member& member, absl::Time now);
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
  DraftPrice draft_price_;
  PrefillAllowance allowance_;

  // The current step, if there are members; otherwise the last.
  enum class Kind : uint8_t { kEncode, kPrefill, kDecode };
  Kind kind_ = Kind::kDecode;
  DecodeStep step_;
  std::vector<Member> members_;
  std::vector<Chunk> chunks_;
  std::vector<std::pair<Sequence*, Generation::Row>> wanted_;
  int decode_rows_ = 0;  // Without drafts.
  int drafts_ = 0;
  int prompts_ = 0;  // That were ready, whether or not they take part.
  double step_cost_ = 0;
  absl::Duration step_time_;

  // Kept for their capacity.
  std::vector<Sequence*> to_encode_;
  std::vector<Sequence*> to_decode_;
  std::vector<Generation::Row> rows_;
  std::vector<absl::Status> statuses_;
};

}  // namespace tessera
