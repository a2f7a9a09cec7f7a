#include "server/scheduler/decode_lane.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

namespace tessera {
namespace {

// However slow the device, a step that reads a prompt reads this many rows of it.
constexpr int kFewestPrefillRows = 16;
// Each new prompt may lengthen a step by this many times what decoding takes, so running sequences
// keep about a third of their pace beside one long prompt.
constexpr int kPrefillPerDecode = 2;

double CostOfRows(const Runner& runner, int rows) {
  const std::array inputs = {InputRows{{1, rows}}, InputRows{{1, 1}}};
  return runner.Cost(std::span(inputs).first(runner.graph().inputs));
}

}  // namespace

DecodeLane::Sequence::Sequence(ItemOf<DecodeCall> taken, PageAccount& account, KvArbiter& arbiter)
    : origin(std::move(taken)),
      generation(std::move(origin.item()), account),
      claim(arbiter, generation) {}

DecodeLane::DecodeLane(Decoder& decoder, KvArbiter& arbiter, const SchedulerOptions& options,
                       ModelObserver& observer)
    : decoder_(decoder),
      arbiter_(arbiter),
      options_(options),
      observer_(observer),
      account_{arbiter.pool(), decoder.page_bytes()},
      row_cost_(CostOfRows(decoder.body(), 1)),
      head_cost_(CostOfRows(decoder.head(), 1)),
      encoder_pace_(options.step_time),
      decoder_pace_(options.step_time),
      step_(decoder) {}

void DecodeLane::Add(std::shared_ptr<DecodeCall> call) {
  std::vector<DecodeRequest>& items = call->items();
  for (size_t i = 0; i < items.size(); ++i) {
    const absl::StatusOr<int> most = MostNewTokens(items[i], account_);
    if (!most.ok()) {
      call->Fail(ItemError(most.status(), i, items.size()));
      return;
    }
    items[i].options.max_new_tokens = *most;
  }
  queue_.Add(std::move(call));
}

bool DecodeLane::Sweep(absl::Time now) {
  queue_.Sweep(now);
  const auto is_wanted = [](const Member& member) {
    return !member.sequence->origin.call->ended();
  };
  if (std::ranges::none_of(members_, is_wanted)) {
    EndStep();
  } else {
    DropEnded();
  }
  return queue_.has_calls();
}

void DecodeLane::ReservePages() {
  int width = 0;
  bool all_resident = true;
  const auto reserve = [&](Sequence& sequence) {
    sequence.claim.Reserve();
    width += sequence.generation.request().options.beam_size;
    all_resident &= sequence.generation.resident();
  };
  std::ranges::for_each(sequences_, reserve);
  // Items stay in the queue until they can start, since that is where calls take turns.
  while (all_resident && queue_.next() != nullptr) {
    const int beams = queue_.next()->item().options.beam_size;
    if (width > 0 && width + beams > options_.max_batch_items) break;
    reserve(sequences_.emplace_back(queue_.Take(), account_, arbiter_));
  }
}

DecodeLane::Member& DecodeLane::Join(Sequence& sequence) {
  sequence.claim.pinned = true;
  sequence.origin.call->request().NoteDeviceWork();
  members_.push_back({&sequence});
  return members_.back();
}

void DecodeLane::PlanEncoding(const std::vector<Sequence*>& ready) {
  kind_ = Kind::kEncode;
  int rows = 0;
  for (Sequence* sequence : ready) {
    const int length = std::ssize(sequence->generation.request().source);
    const double cost = step_cost_ + CostOfRows(*decoder_.encoder(), length);
    rows += length;
    if (!members_.empty() &&
        (cost > encoder_pace_.step_cost() || rows > options_.max_batch_tokens)) {
      break;
    }
    step_cost_ = cost;
    Join(*sequence).chunks.push_back(sequence->generation.PlanSource());
  }
}

int DecodeLane::PrefillRows(int decode_rows, int prompts) const {
  double cost = decoder_pace_.step_cost();
  if (decode_rows > 0) {
    const double decoding =
        std::max(decoder_pace_.CostIn(decode_time_), decode_rows * (row_cost_ + head_cost_));
    // Where decoding alone fills a step, the prompts still get as much as it does.
    cost = std::min(std::max(cost, decoding), decoding * kPrefillPerDecode * prompts);
  }
  const double room = std::max(options_.max_batch_tokens - decode_rows, 1);
  return static_cast<int>(std::min(room, std::max<double>(cost / row_cost_, kFewestPrefillRows)));
}

void DecodeLane::PlanDecoding(const std::vector<Sequence*>& ready) {
  struct Share {
    Sequence* sequence;
    int pending;
    size_t arrival;
    int rows = 0;
  };
  const auto plan = [&](Sequence& sequence, int rows) {
    Member& member = Join(sequence);
    sequence.generation.Plan(rows, member.chunks, member.wanted);
    step_cost_ += rows * row_cost_ + std::ssize(member.wanted) * head_cost_;
  };

  int decode_rows = 0;
  std::vector<Share> prompts;
  for (Sequence* sequence : ready) {
    const int pending = sequence->generation.pending_rows();
    if (pending <= sequence->generation.request().options.beam_size) {
      plan(*sequence, pending);
      decode_rows += pending;
    } else {
      prompts.push_back({sequence, pending, prompts.size()});
    }
  }
  kind_ = prompts.empty() ? Kind::kDecode : Kind::kPrefill;
  if (prompts.empty()) return;

  // Half is the oldest prompt's, so that it cannot starve. The rest goes to the shortest first.
  int left = PrefillRows(decode_rows, std::ssize(prompts));
  const auto grant = [&](Share& share, int most) {
    const int rows = std::min(most, share.pending - share.rows);
    share.rows += rows;
    left -= rows;
  };
  grant(prompts[0], DivideUp(left, 2));
  std::ranges::sort(prompts, {}, [](const Share& s) { return std::pair(s.pending, s.arrival); });
  for (Share& share : prompts) {
    grant(share, left);
    if (share.rows > 0) plan(*share.sequence, share.rows);
  }
}

void DecodeLane::PlanStep() {
  ReservePages();
  std::vector<Sequence*> to_encode;
  std::vector<Sequence*> to_decode;
  for (Sequence& sequence : sequences_) {
    if (!sequence.generation.reserved()) continue;
    (sequence.generation.needs_encoder() ? to_encode : to_decode).push_back(&sequence);
  }
  step_cost_ = 0;
  step_time_ = absl::ZeroDuration();
  if (!to_encode.empty() && (to_decode.empty() || kind_ != Kind::kEncode)) {
    PlanEncoding(to_encode);
  } else {
    PlanDecoding(to_decode);
  }
}

absl::Status DecodeLane::Start(std::span<const Chunk> chunks) {
  std::byte* pool = account_.pool.data();
  return kind_ == Kind::kEncode ? step_.StartEncoder(chunks, pool)
                                : step_.StartDecoder(chunks, pool);
}

absl::Status DecodeLane::StartMembers() {
  std::vector<Chunk> chunks;
  wanted_.clear();
  for (const Member& member : members_) {
    if (member.sequence->origin.call->ended()) continue;
    chunks.insert(chunks.end(), member.chunks.begin(), member.chunks.end());
    for (const Generation::Row& row : member.wanted) wanted_.emplace_back(member.sequence, row);
  }
  if (chunks.empty()) return absl::AbortedError("every request of the batch has failed");
  TESSERA_RETURN_IF_ERROR(Start(chunks));
  int rows = 0;
  for (const Chunk& chunk : chunks) rows += std::ssize(chunk.tokens);
  observer_.OnBatch(std::ssize(chunks), rows);
  return absl::OkStatus();
}

bool DecodeLane::StartStep() {
  if (StartMembers().ok()) return true;
  // The others go on without those that cannot start even alone.
  for (const Member& member : members_) {
    if (const absl::Status alone = Start(member.chunks); !alone.ok()) {
      member.sequence->origin.Fail(alone);
    }
  }
  const absl::Status status = StartMembers();
  if (status.ok()) return true;
  for (const Member& member : members_) member.sequence->origin.call->Fail(status);
  return false;
}

void DecodeLane::ScoreRows(int first, const TensorView& logits) {
  std::vector<absl::Status> statuses(logits.rows());
  decoder_.body().backend().ParallelFor(logits.rows(), [&](int i) {
    const auto& [sequence, row] = wanted_[first + i];
    statuses[i] = sequence->generation.Score(row, std::span(logits.row<float>(i), logits.channels));
  });
  for (int i = 0; i < logits.rows(); ++i) {
    if (!statuses[i].ok()) wanted_[first + i].first->origin.Fail(statuses[i]);
  }
}

void DecodeLane::Advance(Sequence& sequence, absl::Time now) {
  DecodeCall& call = *sequence.origin.call;
  if (call.ended() || sequence.generation.pending_rows() > 0) return;
  call.request().NoteToken(now);
  if (sequence.last_token) observer_.OnNextToken(now - *sequence.last_token);
  sequence.last_token = now;

  absl::StatusOr<std::optional<Decoded>> result = sequence.generation.Advance();
  if (!result.ok()) {
    sequence.origin.Fail(result.status());
  } else if (result->has_value()) {
    const DecodeRequest& request = sequence.generation.request();
    observer_.OnTokens(std::ssize(request.source.empty() ? request.prompt : request.source),
                       std::ssize((*result)->tokens));
    call.Finish(sequence.origin.index, **std::move(result));
    sequence.finished = true;
  }
}

void DecodeLane::EndStep() {
  for (const Member& member : members_) member.sequence->claim.pinned = false;
  members_.clear();
  DropEnded();
}

void DecodeLane::DropEnded() {
  sequences_.remove_if([](const Sequence& sequence) {
    return !sequence.claim.pinned && (sequence.finished || sequence.origin.call->ended());
  });
}

bool DecodeLane::Work(absl::Time until) {
  const absl::Time start = options_.clock();
  if (members_.empty()) {
    PlanStep();
    if (members_.empty()) return false;
    if (!StartStep()) {
      EndStep();
      return true;
    }
  }
  const absl::StatusOr<bool> complete =
      step_.Resume([&] { return options_.clock() >= until; },
                   [&](int first, const TensorView& logits) { ScoreRows(first, logits); });
  const absl::Time now = options_.clock();
  step_time_ += now - start;
  if (!complete.ok()) {
    for (const Member& member : members_) member.sequence->origin.call->Fail(complete.status());
  } else if (!*complete) {
    return true;
  } else if (kind_ == Kind::kEncode) {
    encoder_pace_.Record(step_cost_, step_time_);
  } else {
    decoder_pace_.Record(step_cost_, step_time_);
    if (kind_ == Kind::kDecode) decode_time_ = step_time_;
    for (const Member& member : members_) Advance(*member.sequence, now);
  }
  EndStep();
  return true;
}

void DecodeLane::Report() {
  if (std::exchange(reported_bytes_, account_.held_bytes) == account_.held_bytes) return;
  observer_.OnKvUsage(static_cast<double>(account_.held_bytes) / account_.pool.size());
}

void DecodeLane::Trim() {
  for (const auto& [name, runner] : decoder_.runners()) runner->Trim();
  account_.pool.DiscardIfEmpty();
}

}  // namespace tessera
