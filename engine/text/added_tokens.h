#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/text/byte_trie.h"
#include "engine/text/steps.h"
#include "engine/text/tokenizer_settings.h"

namespace tessera {

// Finds added tokens in text: leftmost first, then longest.
class AddedTokenMatcher {
 public:
  // `spelling` is the token as it appears in the text to be searched.
  void Add(std::string_view spelling, const AddedToken& token, int32_t id);

  // Appends each token to `ids`, and hands the text before and after it to `encode`, in order.
  absl::Status Split(TextPiece piece, std::vector<int32_t>& ids, PieceSink encode) const;

 private:
  struct Entry {
    AddedToken token;
    int32_t id = 0;
  };

  ByteTrie trie_;
  std::vector<Entry> entries_;
};

}  // namespace tessera
