#include "engine/text/added_tokens.h"

#include <algorithm>

#include "engine/text/unicode.h"

namespace tessera {
namespace {

bool IsWholeWord(std::string_view text, size_t begin, size_t end) {
  return (begin == 0 || !IsWordCharacter(LastCharacter(text.substr(0, begin)))) &&
         (end == text.size() || !IsWordCharacter(FirstCharacter(text.substr(end))));
}

}  // namespace

void AddedTokenMatcher::Add(std::string_view spelling, const AddedToken& token, int32_t id) {
  trie_.Insert(spelling, static_cast<int32_t>(entries_.size()));
  entries_.push_back({token, id});
}

absl::Status AddedTokenMatcher::Split(TextPiece piece, std::vector<int32_t>& ids,
                                      PieceSink encode) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  const auto encode_gap = [&](std::string_view gap) {
    return gap.empty() ? absl::OkStatus() : encode({gap, piece.starts_input && done == 0});
  };
  for (size_t position = 0; !trie_.empty() && position < text.size();) {
    const size_t begin = position++;
    if (!trie_.AnyStartsWith(text[begin])) continue;
    const ByteTrie::Match match = trie_.LongestPrefix(text.substr(begin));
    if (match.length == 0) continue;
    position = begin + match.length;
    const auto& [token, id] = entries_[match.value];
    if (token.single_word && !IsWholeWord(text, begin, position)) continue;
    const std::string_view gap = text.substr(done, std::max(begin, done) - done);
    TESSERA_RETURN_IF_ERROR(encode_gap(token.lstrip ? TrimRight(gap) : gap));
    ids.push_back(id);
    done = std::max(done, position);
    if (token.rstrip) done = text.size() - TrimLeft(text.substr(done)).size();
  }
  return encode_gap(text.substr(done));
}

}  // namespace tessera
