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

// Takes every page at once, so that recomputing never stops halfway for want of one. The first
// branch computes the shared pages for all.
bool Generation::Resume() {
  branches_.push_back({PageTable(account_, kSelfCache)});
  if (!cross_.Extend(0, source_length()) || !branches_[0].pages.Extend(0, length())) return false;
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

void Generation::Plan(int most_rows, std::vector<Chunk>& chunks, std::vector<Row>& wanted) {
  for (int index = 0; index < std::ssize(branches_); ++index) {
    Branch& branch = branches_[index];
    const int rows = std::min(most_rows, length() - branch.computed);
    if (rows == 0) continue;
    most_rows -= rows;
    const int first = std::exchange(branch.computed, branch.computed + rows);
    const int end = branch.computed;

    int first_wanted = std::min(length() - 1, end);
    if (prompt_rows_scored_ < std::ssize(prompt_logprobs_)) {
      first_wanted = std::min(prompt_rows_scored_, end);
      prompt_rows_scored_ = std::max(prompt_rows_scored_, end);
    }
    for (int position = first_wanted; position < end; ++position) {
      wanted.push_back({index, position});
    }
    chunks.push_back({.tokens = search_->tokens(index).subspan(first, rows),
                      .first_position = first,
                      .prompt_length = prompt_length(),
                      .wanted = end - first_wanted});
    chunks.back().caches[kSelfCache] = {branch.pages.pages(), end};
    chunks.back().caches[kCrossCache] = {cross_.pages(), source_length()};
  }
}

absl::Status Generation::Score(const Row& row, std::span<const float> logits) {
  if (row.position + 1 >= prompt_length()) return search_->Score(row.branch, logits);
  TESSERA_ASSIGN_OR_RETURN(const float largest, LargestLogit(logits));
  prompt_logprobs_[row.position] = LogSoftmax(logits, largest)[request_.prompt[row.position + 1]];
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Decoded>> Generation::Advance() {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<int> parents, search_->Advance());
  if (parents.empty()) {
    Decoded result = search_->TakeResult();
    result.prompt_logprobs = std::move(prompt_logprobs_);
    return std::optional(std::move(result));
  }
  // A branch's first child inherits its pages, and the others share them.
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
  reserved_ = false;
  return std::optional<Decoded>();
}

}  // namespace tessera
