#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/text/vocabulary.h"

namespace tessera {

// Cuts one word into tokens, in at most n log n time. Thread-safe.
class WordModel {
 public:
  virtual ~WordModel() = default;

  // Appends to `ids`. The word is valid UTF-8 and not empty.
  virtual absl::Status Encode(std::string_view word, std::vector<int32_t>& ids) const = 0;
};

// `options` is the `model` of tokenizer.json, and errors are recorded in it. The vocabulary must
// outlive the result.
std::unique_ptr<WordModel> MakeBpe(const Config& options, const Vocabulary& vocabulary,
                                   std::span<const Merge> merges);
// Rounding decides ties, and SentencePiece adds its scores in single precision.
std::unique_ptr<WordModel> MakeUnigram(const Config& options, const Vocabulary& vocabulary,
                                       std::vector<double> scores, bool single_precision = false);
std::unique_ptr<WordModel> MakeWordPiece(const Config& options, const Vocabulary& vocabulary,
                                         int32_t unknown);
std::unique_ptr<WordModel> MakeWordLevel(const Vocabulary& vocabulary, int32_t unknown);

}  // namespace tessera
