// Chooses a request's tokens from logits. Knows nothing of caches or devices.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/base/status.h"
#include "engine/runtime/decoding.h"

namespace tessera {

// Works in rounds: Score every branch, then Advance. The request must outlive the search, and have
// passed Decoder::Check. Its `ignore_eos` is the caller's to apply.
class Search {
 public:
  virtual ~Search() = default;

  // The live sequences. There is one at first, and all have the same length.
  virtual int branches() const = 0;
  // The prompt, then the tokens chosen so far.
  virtual std::span<const int32_t> tokens(int branch) const = 0;

  // Guesses at the tokens that the only branch takes next, for this round. Not for beams.
  virtual void Draft(std::span<const int32_t> /*guesses*/) { TESSERA_CHECK(false); }
  // Takes the logits of what follows a branch, and `guesses` of the draft after it. Different rows
  // may be scored at the same time.
  virtual void Score(int branch, int guesses, std::span<const float> logits) = 0;
  // Appends a token to each branch that goes on, and one more for each guess that was right.
  // Returns the branch that each continues, until the next call. None means the search is over.
  virtual absl::StatusOr<std::span<const int>> Advance() = 0;
  virtual Decoded TakeResult() = 0;
};

// Greedy search or sampling.
std::unique_ptr<Search> MakeSinglePathSearch(const DecodeRequest& request);
// Gives the hypothesis and the score that transformers' beam search ranks first.
std::unique_ptr<Search> MakeBeamSearch(const DecodeRequest& request);

}  // namespace tessera
