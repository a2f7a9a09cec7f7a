// The limits on text requests, and tokenising with errors that name the field.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/base/status.h"
#include "engine/text/tokenizer.h"

namespace tessera {

inline constexpr size_t kMaxTexts = 4096;              // In one call to Classify or Translate.
inline constexpr size_t kMaxTranslateBytes = 4 << 20;  // Of a call's texts together.
inline constexpr size_t kMaxSentences = 32768;         // Likewise.
inline constexpr size_t kMaxMessages = 4096;
inline constexpr size_t kMaxStops = 64;
inline constexpr size_t kMaxStopBytes = 1024;
inline constexpr int kMaxBeams = 32;
inline constexpr int kMaxTokenizeTokens = 1 << 20;
inline constexpr size_t kMaxTokenizeBytes = 4 << 20;

// Refuses a list with no items or more than `limit`.
absl::Status CheckCount(std::string_view field, size_t count, size_t limit);

// Encodes `text`, with `pair` after it if there is one. Too many tokens are INVALID_ARGUMENT.
absl::StatusOr<Encoding> EncodeField(const Tokenizer& tokenizer, std::string_view field,
                                     std::string_view text, const EncodeOptions& options,
                                     std::optional<std::string_view> pair = std::nullopt);

// What the Tokenize call returns.
absl::StatusOr<std::vector<int32_t>> TokenizeText(const Tokenizer& tokenizer,
                                                  std::string_view text);

// `limit`, or `lower` if that is positive and less.
constexpr int LowerLimit(int limit, int lower) {
  return lower > 0 && lower < limit ? lower : limit;
}

}  // namespace tessera
