// Prompt lookup (Saxena, 2023): guesses that a text goes on as it did the last time it ended so.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace tessera {

struct DraftTerms {
  int most_tokens = 0;
  // The time that a draft token adds, as a share of what a token takes without drafting.
  double price = 1;
  int vocabulary_size = 0;  // A source may have tokens beyond it.
};

// Takes constant time per token. It checks its guess at every token, drafted or not, so learning
// how often it is right costs the model nothing.
class PromptLookup {
 public:
  PromptLookup(std::span<const int32_t> source, std::span<const int32_t> prompt);

  // `output` is all that has been generated so far, and only ever grows. Appends to `draft` as many
  // guesses as are expected to give the most tokens for the time.
  void Draft(std::span<const int32_t> output, const DraftTerms& terms, std::vector<int32_t>& draft);

 private:
  // How guesses have fared after matches of about one length. Old ones count less.
  struct Record {
    float right = 0;
    float made = 0;
  };

  bool Guesses(int32_t token) const { return matched_ > 0 && text_[next_] == token; }
  void Append(int32_t token);
  double Chance(int matched) const;

  std::vector<int32_t> text_;  // The source, the prompt and the output.
  size_t output_length_ = 0;
  // By an n-gram's hash, the place after its latest occurrence. A collision is only a bad guess.
  absl::flat_hash_map<uint64_t, int> after_;
  int next_ = 0;     // The place of the guess.
  int matched_ = 0;  // How many tokens before it are known to equal the last of the text.
  std::array<Record, 6> records_;
};

}  // namespace tessera
