#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/status.h"

namespace tessera {

struct TokenizerPipeline;

struct EncodeOptions {
  // Whether to add BOS, [CLS] and the like. Off for a rendered chat, which spells out its own.
  bool add_special_tokens = true;
  // Special tokens count. Encoding stops soon after the limit, however long the text is.
  int max_tokens = std::numeric_limits<int>::max();
  // Past the limit, cut the end as transformers' `longest_first` does. Otherwise fail with
  // OUT_OF_RANGE and a message such as "has 513 tokens, and the limit is 512".
  bool truncate = false;
};

struct Encoding {
  std::vector<int32_t> ids;
  std::vector<int32_t> type_ids;  // One per id.
  bool truncated = false;
};

struct DetokenizeOptions {
  bool skip_special_tokens = true;
};

// Turns text into token ids and back, with the results of transformers' AutoTokenizer. Copies are
// cheap and share their tables. Thread-safe.
class Tokenizer {
 public:
  // Reads `tokenizer.json`, or else `vocab.txt`, `vocab.json` with `merges.txt`, T5's
  // `spiece.model`, or Marian's `source.spm` with `vocab.json`. What is unsupported is refused
  // by name.
  static absl::StatusOr<Tokenizer> Load(const std::filesystem::path& folder);

  // Text that is not UTF-8 is INVALID_ARGUMENT. Messages read on from the name of the field.
  absl::StatusOr<Encoding> Encode(std::string_view text, const EncodeOptions& options = {}) const;
  absl::StatusOr<Encoding> EncodePair(std::string_view first, std::string_view second,
                                      const EncodeOptions& options = {}) const;

  // Always valid UTF-8. Ids outside the vocabulary give no text.
  std::string Decode(std::span<const int32_t> ids, const DetokenizeOptions& options = {}) const;

  // One more than the largest id.
  int size() const;
  std::optional<int32_t> FindToken(std::string_view token) const;
  // As the vocabulary spells it; empty if there is no such id.
  std::string_view Token(int32_t id) const;
  // The token that the checkpoint gives a role such as "bos_token", "eos_token" or "pad_token".
  std::optional<int32_t> SpecialToken(std::string_view role) const;
  // The checkpoint's `model_max_length`, if it states a real one.
  std::optional<int> max_length() const;

 private:
  friend class StreamDecoder;
  explicit Tokenizer(std::shared_ptr<const TokenizerPipeline> pipeline);

  std::shared_ptr<const TokenizerPipeline> pipeline_;
};

}  // namespace tessera
