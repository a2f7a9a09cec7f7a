#include "server/scheduler/decode_lane.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace tessera {
namespace {

// However slow the device, a step that reads a prompt reads this many rows of it.
constexpr int kFewestPrefillRows = 16;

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
      account_{arbiter.pool(), decoder.page_bytes(), &arbiter.prefixes()},
      row_cost_(CostOfRows(decoder.body(), 1)),
      head_cost_(CostOfRows(decoder.head(), 1)),
      encoder_pace_(options.step_time),
      decoder_pace_(options.step_time),
      step_(decoder) {}

DecodeLane::~DecodeLane() {
  sequences_.clear();
  arbiter_.prefixes().Forget(&account_);
}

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
  members_.push_back({.sequence = &sequence, .first_chunk = chunks_.size()});
  return members_.back();
}

void DecodeLane::PlanEncoding() {
  kind_ = Kind::kEncode;
  int rows = 0;
  for (Sequence* sequence : to_encode_) {
    const int length = std::ssize(sequence->generation.request().source);
    const double cost = step_cost_ + CostOfRows(*decoder_.encoder(), length);
    rows += length;
    if (!members_.empty() &&
        (cost > encoder_pace_.step_cost() || rows > options_.max_batch_tokens)) {
      break;
    }
    step_cost_ = cost;
    Join(*sequence).chunks = 1;
    chunks_.push_back(sequence->generation.PlanSource());
  }
}

void DecodeLane::PlanRows(Sequence& sequence, int rows, int drafts) {
  Member& member = Join(sequence);
  rows_.clear();
  sequence.generation.Plan(rows, chunks_, rows_);
  member.chunks = chunks_.size() - member.first_chunk;
  member.drafts = drafts;
  for (const Generation::Row& row : rows_) wanted_.emplace_back(&sequence, row);
  step_cost_ += (rows + drafts) * row_cost_ + std::ssize(rows_) * head_cost_;
}

int DecodeLane::PrefillRows() const {
  double cost = decoder_pace_.step_cost();
  if (decode_rows_ > 0) {
    const double decoding = std::max(decoder_pace_.CostIn(allowance_.decode_time()), step_cost_);
    const double allowed = decoding * PrefillAllowance::kPerPrompt * prompts_ +
                           decoder_pace_.CostIn(allowance_.credit());
    // Where decoding alone fills a step, the prompts still get as much as it does.
    cost = std::min(std::max(cost, decoding), allowed);
  }
  const double room = std::max(options_.max_batch_tokens - decode_rows_ - drafts_, 1);
  return static_cast<int>(std::min(room, std::max<double>(cost / row_cost_, kFewestPrefillRows)));
}

void DecodeLane::PlanPrompts(std::span<Sequence* const> prompts) {
  struct Share {
    Sequence* sequence;
    int pending;
    size_t arrival;
    int rows = 0;
  };
  // Of prompts that begin alike, the oldest is read, and the others take its pages from the cache.
  std::vector<Share> shares;
  absl::flat_hash_set<PrefixCache::Key, PrefixCache::Hash> next_pages;
  for (Sequence* sequence : prompts) {
    std::optional<PrefixCache::Key> next = sequence->generation.NextPage();
    if (next && !next_pages.insert(*std::move(next)).second) continue;
    shares.push_back({sequence, sequence->generation.pending_rows(), shares.size()});
  }

  // Half is the oldest prompt's, so that it cannot starve. The rest goes to the shortest first.
  int left = PrefillRows();
  const auto grant = [&](Share& share, int most) {
    const int rows = std::min(most, share.pending - share.rows);
    share.rows += rows;
    left -= rows;
  };
  grant(shares[0], DivideUp(left, 2));
  std::ranges::sort(shares, {}, [](const Share& s) { return std::pair(s.pending, s.arrival); });
  for (Share& share : shares) {
    grant(share, left);
    if (share.rows > 0) PlanRows(*share.sequence, share.rows, 0);
  }
}

void DecodeLane::PlanDecoding() {
  std::vector<Sequence*> prompts;
  decode_rows_ = 0;
  std::erase_if(to_decode_, [&](Sequence* sequence) {
    Generation& generation = sequence->generation;
    const int beams = generation.request().options.beam_size;
    if (generation.pending_rows() > beams) generation.CatchUp();
    if (generation.pending_rows() > beams) {
      prompts.push_back(sequence);
      return true;
    }
    decode_rows_ += generation.pending_rows();
    return false;
  });
  prompts_ = std::ssize(prompts);
  kind_ = prompts_ > 0 && allowance_.AllowsPrefill(decode_rows_) ? Kind::kPrefill : Kind::kDecode;

  const int most_drafts = draft_price_.NeedsPlainStep() ? 0 : options_.max_draft_tokens;
  const double price = draft_price_.For(decode_rows_);
  drafts_ = 0;
  for (Sequence* sequence : to_decode_) {
    const int room = options_.max_batch_tokens - decode_rows_ - drafts_;
    const int drafts = sequence->generation.Draft(
        {std::min(most_drafts, room), price, decoder_.vocabulary_size()});
    drafts_ += drafts;
    PlanRows(*sequence, sequence->generation.pending_rows(), drafts);
  }
  if (kind_ == Kind::kPrefill) PlanPrompts(prompts);
}

void DecodeLane::PlanStep() {
  ReservePages();
  to_encode_.clear();
  to_decode_.clear();
  for (Sequence& sequence : sequences_) {
    if (!sequence.generation.reserved()) continue;
    (sequence.generation.needs_encoder() ? to_encode_ : to_decode_).push_back(&sequence);
  }
  chunks_.clear();
  wanted_.clear();
  step_cost_ = 0;
  step_time_ = absl::ZeroDuration();
  if (!to_encode_.empty() && (to_decode_.empty() || kind_ != Kind::kEncode)) {
    PlanEncoding();
  } else {
    PlanDecoding();
  }
}

absl::Status DecodeLane::Start(std::span<const Chunk> chunks) {
  std::byte* pool = account_.pool.data();
  return kind_ == Kind::kEncode ? step_.StartEncoder(chunks, pool)
                                : step_.StartDecoder(chunks, pool);
}

absl::Status DecodeLane::StartMembers() {
  if (chunks_.empty()) return absl::AbortedError("every request of the batch has failed");
  TESSERA_RETURN_IF_ERROR(Start(chunks_));
  int rows = 0;
  for (const Chunk& chunk : chunks_) rows += std::ssize(chunk.tokens);
  observer_.OnBatch(std::ssize(chunks_), rows);
  return absl::OkStatus();
}

bool DecodeLane::StartStep() {
  if (StartMembers().ok()) return true;
  // The others go on without those that cannot start even alone.
  const std::vector<Chunk> planned = std::exchange(chunks_, {});
  const auto chunks_of = [&](const Member& member) {
    return std::span(planned).subspan(member.first_chunk, member.chunks);
  };
  for (const Member& member : members_) {
    if (const absl::Status alone = Start(chunks_of(member)); !alone.ok()) {
      member.sequence->origin.Fail(alone);
    }
  }
  for (const Member& member : members_) {
    if (member.sequence->origin.call->ended()) continue;
    std::ranges::copy(chunks_of(member), std::back_inserter(chunks_));
  }
  std::erase_if(wanted_, [](const auto& row) { return row.first->origin.call->ended(); });
  const absl::Status status = StartMembers();
  if (status.ok()) return true;
  for (const Member& member : members_) member.sequence->origin.call->Fail(status);
  return false;
}

void DecodeLane::ScoreRows(int first, const TensorView& logits) {
  statuses_.resize(logits.rows());
  decoder_.body().backend().ParallelFor(logits.rows(), [&](int i) {
    const auto& [sequence, row] = wanted_[first + i];
    statuses_[i] =
        sequence->generation.Score(row, std::span(logits.row<float>(i), logits.channels));
  });
  for (int i = 0; i < logits.rows(); ++i) {
    if (!statuses_[i].ok()) wanted_[first + i].first->origin.Fail(statuses_[i]);
  }
}

void DecodeLane::RecordTime() {
  (kind_ == Kind::kEncode ? encoder_pace_ : decoder_pace_).Record(step_cost_, step_time_);
  if (kind_ == Kind::kEncode) return;
  allowance_.Record(decode_rows_, drafts_, prompts_, kind_ == Kind::kPrefill, step_time_);
  if (kind_ == Kind::kDecode) draft_price_.Record(decode_rows_, drafts_, step_time_);
}

void DecodeLane::Advance(const Member& member, absl::Time now) {
  Sequence& sequence = *member.sequence;
  Generation& generation = sequence.generation;
  DecodeCall& call = *sequence.origin.call;
  if (call.ended()) return;
  generation.Commit();
  if (generation.pending_rows() > 0) return;

  const int length = generation.length();
  absl::StatusOr<std::optional<Decoded>> result = generation.Advance();
  if (!result.ok()) {
    sequence.origin.Fail(result.status());
    return;
  }
  call.request().NoteToken(now);
  if (sequence.last_token) observer_.OnNextToken(now - *sequence.last_token);
  sequence.last_token = now;
  if (member.drafts > 0) {
    const int accepted = generation.length() - length - 1;
    observer_.OnDraft(member.drafts, accepted);
    for (int i = 0; i < accepted; ++i) observer_.OnNextToken(absl::ZeroDuration());
  }
  if (result->has_value()) {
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
  } else {
    RecordTime();
    if (kind_ != Kind::kEncode) {
      for (const Member& member : members_) Advance(member, now);
    }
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
  arbiter_.prefixes().Trim();
}

}  // namespace tessera
