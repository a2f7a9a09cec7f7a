#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tessera {

// SentencePiece's compiled table of replacements. By default it replaces nothing.
class CharacterMap {
 public:
  // The bytes are the size of a Darts double-array trie, the trie, and the strings that its values
  // point to, each ended by a zero. Gives nothing if they are damaged.
  static std::optional<CharacterMap> Parse(std::string_view bytes);

  // As SentencePiece does it.
  std::string ReplaceLongestMatches(std::string_view text) const;
  // As `tokenizers` does it: a short grapheme is looked up whole, and any other by its characters.
  std::string ReplaceGraphemes(std::string_view text) const;

 private:
  struct Match {
    std::string_view replacement;
    size_t length = 0;  // 0 if nothing matched.
  };

  // The longest or else the shortest prefix that has a replacement.
  Match FindPrefix(std::string_view text, bool longest) const;

  std::vector<uint32_t> units_;
  std::string strings_;
  std::array<bool, 256> is_plain_{};  // ASCII that is not replaced.
};

}  // namespace tessera
