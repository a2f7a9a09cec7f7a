#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/runtime/decode_step.h"
#include "engine/runtime/decoding.h"
#include "engine/runtime/page_table.h"
#include "engine/runtime/prompt_lookup.h"
#include "engine/runtime/search.h"

namespace tessera {

// The most new tokens for which the request fits the pool when it has all of it, or an error with
// the numbers if even its prompt does not.
absl::StatusOr<int> MostNewTokens(const DecodeRequest& request, const PageAccount& account);

// One request being decoded: its search, and the pages that cache its branches. It goes in rounds
// of Reserve, then Plan, Score and Commit until no row is pending, then Advance. Its pages may be
// taken away between any two steps, and what they held is then computed again.
class Generation {
 public:
  // Which row of which branch some logits belong to.
  struct Row {
    int branch;
    int position;
  };

  // The request must have passed Decoder::Check.
  Generation(DecodeRequest request, PageAccount& account);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  const DecodeRequest& request() const { return request_; }

  // The prompt and the tokens chosen so far.
  int length() const { return static_cast<int>(search_->tokens(0).size()); }

  // Whether it holds pages.
  bool resident() const { return !branches_.empty(); }
  size_t page_bytes() const { return account_.page_bytes[kSelfCache]; }
  // What Reserve takes if it holds none.
  size_t BytesToResume() const;
  // Takes the pages for all pending rows. If the pool runs out, it stays resident or not, as it
  // was, and the call may be repeated.
  [[nodiscard]] bool Reserve();
  bool reserved() const { return reserved_; }
  void Evict();

  // These need reserved(). A chunk counts as computed once it is planned.

  bool needs_encoder() const { return !encoded_ && !request_.source.empty(); }
  Chunk PlanSource();
  int pending_rows() const;
  // Skips the pending rows that others have put in the prefix cache since.
  void CatchUp();
  // The key of the page that CatchUp would take next, if it could take one.
  std::optional<PrefixCache::Key> NextPage() const;
  // If only the newest token of a single path is pending, lets guesses at the next ones go along
  // with it, as far as there are free pages. Returns how many. Plan must follow.
  int Draft(DraftTerms terms);
  // Appends chunks for up to `most_rows` pending rows, and the rows among them that need logits.
  void Plan(int most_rows, std::vector<Chunk>& chunks, std::vector<Row>& wanted);

  // Different rows may be scored at the same time.
  absl::Status Score(const Row& row, std::span<const float> logits);
  // Once the planned rows have run: offers their full pages to the prefix cache.
  void Commit();
  // Chooses the next tokens, and returns the result if they were the last.
  absl::StatusOr<std::optional<Decoded>> Advance();

 private:
  struct Branch {
    PageTable pages;
    int computed = 0;
  };

  int prompt_length() const { return static_cast<int>(request_.prompt.size()); }
  int source_length() const { return static_cast<int>(request_.source.size()); }
  int SharedLength() const;
  int ReusableLength() const;
  bool UsesPrefixCache() const;
  void Exchange(int positions);
  bool Resume();
  void Fork(std::span<const int> parents);

  DecodeRequest request_;
  PageAccount& account_;
  std::unique_ptr<Search> search_;
  PageTable cross_;
  std::vector<Branch> branches_;
  bool reserved_ = false;
  bool encoded_ = false;
  std::vector<float> prompt_logprobs_;
  int prompt_rows_scored_ = 0;
  int furthest_planned_ = 0;
  int cached_tokens_ = 0;
  std::optional<PromptLookup> lookup_;
  std::vector<int32_t> draft_;  // The newest token, then the guesses. Empty unless Draft was asked.
};

}  // namespace tessera
