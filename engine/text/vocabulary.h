#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/base/status.h"
#include "engine/weights/config.h"

namespace tessera {

// Tokens by id, and ids by token. Ids may have gaps.
class Vocabulary {
 public:
  // A repeated token keeps all its ids, and is found under the last.
  void Add(std::string_view token, int32_t id);

  std::optional<int32_t> Find(std::string_view token) const {
    const auto entry = ids_.find(AbslView(token));
    return entry == ids_.end() ? std::nullopt : std::optional(entry->second);
  }
  // Empty if there is no such id.
  std::string_view Token(int32_t id) const {
    return id >= 0 && id < size() ? tokens_[id] : std::string_view();
  }
  int size() const { return static_cast<int>(tokens_.size()); }

 private:
  std::vector<std::string> tokens_;
  absl::flat_hash_map<std::string, int32_t> ids_;
};

// The tokens <0x00> to <0xFF>, which spell text that a vocabulary lacks.
class ByteTokens {
 public:
  ByteTokens() { ids_.fill(-1); }
  explicit ByteTokens(const Vocabulary& vocabulary);

  bool CanSpell(std::string_view text) const;
  int32_t operator[](uint8_t byte) const { return ids_[byte]; }

 private:
  std::array<int32_t, 256> ids_;
};

// A pair of tokens that BPE joins. Both point into the file they were read from.
using Merge = std::pair<std::string_view, std::string_view>;

// These record errors in their Config.
Vocabulary ReadTokenIds(const Config& ids_by_token);
Vocabulary ReadScoredTokens(const Config& model, std::vector<double>& scores);
std::vector<Merge> ReadMerges(const Config& model);
int32_t ReadIdOfPair(const Config& step, std::string_view key);  // As in "sep": ["</s>", 2].
// Whether the key is there with the value null, which Config takes for missing.
bool IsExplicitNull(const Config& object, std::string_view key);
// A list that mixes tokens with objects that describe tokens, as objects with a `content`.
std::vector<Config> ReadTokenList(const Config& object, std::string_view key);

// These take the contents of vocab.txt and merges.txt.
absl::StatusOr<Vocabulary> ParseTokenLines(std::string_view text);
absl::StatusOr<std::vector<Merge>> ParseMergeLines(std::string_view text);

}  // namespace tessera
