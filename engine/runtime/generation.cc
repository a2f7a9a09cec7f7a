#include "engine/runtime/generation.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>

#include "engine/runtime/logits.h"

namespace tessera {
namespace {

size_t BytesFor(size_t positions, const PageAccount& account, int cache) {
  return DivideUp(positions, kPageTokens) * account.page_bytes[cache];
}

}  // namespace

absl::StatusOr<int> MostNewTokens(const DecodeRequest& request, const PageAccount& account) {
  const size_t prompt = request.prompt.size();
  const size_t cross_bytes = BytesFor(request.source.size(), account, kCrossCache);
  const size_t needed = cross_bytes + BytesFor(prompt, account, kSelfCache);
  if (needed > account.pool.size()) {
    const bool has_source = !request.source.empty();
    return InvalidArgument("the input has ", has_source ? request.source.size() : prompt,
                           " tokens and needs ", needed, " bytes of KV cache, but there are only ",
                           account.pool.size());
  }
  // At worst, beams share only the prompt's full pages. The last token is never cached.
  const size_t pages = (account.pool.size() - cross_bytes) / account.page_bytes[kSelfCache];
  const size_t shared = prompt / kPageTokens;
  const size_t cached = (shared + (pages - shared) / request.options.beam_size) * kPageTokens;
  return static_cast<int>(
      std::min<size_t>(request.options.max_new_tokens, std::max(cached, prompt) - prompt + 1));
}

Generation::Generation(DecodeRequest request, PageAccount& account)
    : request_(std::move(request)), account_(account), cross_(account, kCrossCache) {
  DecodeOptions& options = request_.options;
  if (options.ignore_eos) {
    options.eos_tokens.clear();
    options.forced_eos_tokens.clear();
  }
  if (options.prompt_logprobs) prompt_logprobs_.resize(prompt_length() - 1);
  search_ = options.beam_size > 1 ? MakeBeamSearch(request_) : MakeSinglePathSearch(request_);
}

// The full pages that all branches have in common, short of the last token.
int Generation::SharedLength() const {
  std::span<const int32_t> common = search_->tokens(0).first(length() - 1);
  for (int branch = 1; branch < search_->branches(); ++branch) {
    common = {common.begin(), std::ranges::mismatch(common, search_->tokens(branch)).in1};
  }
  return static_cast<int>(common.size()) / kPageTokens * kPageTokens;
}

size_t Generation::BytesToResume() const {
  const int shared = SharedLength();
  return BytesFor(source_length(), account_, kCrossCache) + BytesFor(shared, account_, kSelfCache) +
         search_->branches() * BytesFor(length() - shared, account_, kSelfCache);
}

// The positions that need not be computed if they are cached: no logits are wanted of them.
int Generation::ReusableLength() const {
  const bool scoring = prompt_rows_scored_ < std::ssize(prompt_logprobs_);
  return scoring ? prompt_rows_scored_ : SharedLength();
}

// An encoder-decoder's pages depend on its source. Beams share pages that are not yet computed.
bool Generation::UsesPrefixCache() const {
  return account_.prefixes != nullptr && account_.prefixes->enabled() && request_.source.empty() &&
         branches_.size() == 1;
}

void Generation::Exchange(int positions) {
  Branch& branch = branches_[0];
  branch.pages.Exchange(request_.cache_scope, search_->tokens(0).first(positions), branch.computed);
  branch.computed = std::max(branch.computed, branch.pages.cached());
}

void Generation::CatchUp() {
  if (UsesPrefixCache()) Exchange(ReusableLength());
}

void Generation::Commit() {
  if (UsesPrefixCache()) Exchange(branches_[0].computed);
}

std::optional<PrefixCache::Key> Generation::NextPage() const {
  const PageTable& pages = branches_[0].pages;
  if (!UsesPrefixCache() || pages.cached() + kPageTokens > ReusableLength()) return std::nullopt;
  return pages.NextKey(request_.cache_scope, search_->tokens(0));
}

// Takes every page at once, so that recomputing never stops halfway for want of one. The first
// branch computes the shared pages for all.
bool Generation::Resume() {
  branches_.push_back({PageTable(account_, kSelfCache)});
  CatchUp();
  if (!cross_.Extend(0, source_length()) ||
      !branches_[0].pages.Extend(branches_[0].computed, length())) {
    return false;
  }
  const int shared = SharedLength();
  for (int branch = 1; branch < search_->branches(); ++branch) {
    branches_.push_back({branches_[0].pages.Share(shared), shared});
    if (!branches_.back().pages.Extend(shared, length())) return false;
  }
  return true;
}

bool Generation::Reserve() {
  if (reserved_) return true;
  if (resident()) {
    reserved_ = std::ranges::all_of(
        branches_, [&](Branch& branch) { return branch.pages.Extend(branch.computed, length()); });
  } else {
    reserved_ = Resume();
    if (!reserved_) Evict();
  }
  return reserved_;
}

void Generation::Evict() {
  cross_.Clear();
  branches_.clear();
  reserved_ = false;
  encoded_ = false;
}

Chunk Generation::PlanSource() {
  encoded_ = true;
  Chunk chunk{.tokens = request_.source, .prompt_length = source_length()};
  chunk.caches[kCrossCache] = {cross_.pages(), source_length()};
  return chunk;
}

int Generation::pending_rows() const {
  int rows = 0;
  for (const Branch& branch : branches_) rows += length() - branch.computed;
  return rows;
}

int Generation::Draft(DraftTerms terms) {
  if (request_.options.beam_size > 1 || pending_rows() != 1) return 0;
  const std::span<const int32_t> tokens = search_->tokens(0);
  const std::span<const int32_t> output = tokens.subspan(prompt_length());
  // The token after the last guess must still be within the limit.
  const int room = request_.options.max_new_tokens - static_cast<int>(output.size()) - 1;
  terms.most_tokens = std::min(terms.most_tokens, room);
  if (terms.most_tokens <= 0) return 0;

  if (!lookup_) lookup_.emplace(request_.source, request_.prompt);
  draft_.assign(1, tokens.back());
  lookup_->Draft(output, terms, draft_);
  auto& [pages, computed] = branches_[0];
  if (!pages.Extend(computed, computed + std::ssize(draft_))) {
    draft_.resize(pages.pages().size() * kPageTokens - computed);
  }
  search_->Draft(std::span(draft_).subspan(1));
  return static_cast<int>(draft_.size()) - 1;
}

void Generation::Plan(int most_rows, std::vector<Chunk>& chunks, std::vector<Row>& wanted) {
  for (int index = 0; index < std::ssize(branches_); ++index) {
    Branch& branch = branches_[index];
    const int rows = std::min(most_rows, length() - branch.computed);
    if (rows == 0) continue;
    most_rows -= rows;
    const int first = std::exchange(branch.computed, branch.computed + rows);
    const std::span<const int32_t> tokens =
        draft_.empty() ? search_->tokens(index).subspan(first, rows) : draft_;
    const int end = first + static_cast<int>(tokens.size());
    cached_tokens_ += std::max(std::min(first, prompt_length()) - furthest_planned_, 0);
    furthest_planned_ = std::max(furthest_planned_, end);

    int first_wanted = std::min(length() - 1, end);
    if (prompt_rows_scored_ < std::ssize(prompt_logprobs_)) {
      first_wanted = std::min(prompt_rows_scored_, end);
      prompt_rows_scored_ = std::max(prompt_rows_scored_, end);
    }
    for (int position = first_wanted; position < end; ++position) {
      wanted.push_back({index, position});
    }
    chunks.push_back({.tokens = tokens,
                      .first_position = first,
                      .prompt_length = prompt_length(),
                      .wanted = end - first_wanted});
    chunks.back().caches[kSelfCache] = {branch.pages.pages(), end};
    chunks.back().caches[kCrossCache] = {cross_.pages(), source_length()};
  }
}

absl::Status Generation::Score(const Row& row, std::span<const float> logits) {
  if (row.position + 1 >= prompt_length()) {
    search_->Score(row.branch, row.position + 1 - length(), logits);
    return absl::OkStatus();
  }
  TESSERA_ASSIGN_OR_RETURN(const float largest, LargestLogit(logits));
  prompt_logprobs_[row.position] = LogSoftmax(logits, largest)[request_.prompt[row.position + 1]];
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Decoded>> Generation::Advance() {
  TESSERA_ASSIGN_OR_RETURN(const std::span<const int> parents, search_->Advance());
  reserved_ = false;
  if (!draft_.empty()) {
    // The rows of the right guesses stand, and those of the others will be written over.
    draft_.clear();
    branches_[0].computed = length() - 1;
    branches_[0].pages.Truncate(length() - 1);
    Commit();
  }
  if (parents.empty()) {
    Decoded result = search_->TakeResult();
    result.prompt_logprobs = std::move(prompt_logprobs_);
    result.cached_tokens = cached_tokens_;
    return std::optional(std::move(result));
  }
  if (request_.options.beam_size > 1) Fork(parents);
  return std::optional<Decoded>();
}

// A branch's first child inherits its pages, and the others share them.
void Generation::Fork(std::span<const int> parents) {
  const int computed = length() - 1;
  std::vector<Branch> children;
  children.reserve(parents.size());
  for (const int parent : parents) {
    const size_t heir = std::ranges::find(parents, parent) - parents.begin();
    children.push_back({heir == children.size() ? std::move(branches_[parent].pages)
                                                : children[heir].pages.Share(computed),
                        computed});
  }
  branches_ = std::move(children);
}

}  // namespace tessera
