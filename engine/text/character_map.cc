#include "engine/text/character_map.h"

#include <algorithm>
#include <cstring>

#include "engine/text/unicode.h"

namespace tessera {
namespace {

size_t GraphemeLength(std::string_view text) {
  size_t length = 0;
  char32_t previous = NextCharacter(text, length);
  for (size_t next = length; next < text.size(); length = next) {
    const char32_t character = NextCharacter(text, next);
    if (!InSameGrapheme(previous, character)) break;
    previous = character;
  }
  return length;
}

}  // namespace

std::optional<CharacterMap> CharacterMap::Parse(std::string_view bytes) {
  CharacterMap map;
  if (bytes.empty()) return map;
  uint32_t size = 0;
  if (bytes.size() < sizeof(size)) return std::nullopt;
  std::memcpy(&size, bytes.data(), sizeof(size));
  bytes.remove_prefix(sizeof(size));
  if (size == 0 || size > bytes.size() || size % sizeof(uint32_t) != 0) return std::nullopt;
  map.units_.resize(size / sizeof(uint32_t));
  std::memcpy(map.units_.data(), bytes.data(), size);
  map.strings_ = bytes.substr(size);
  if (!IsUtf8(map.strings_)) return std::nullopt;
  for (char byte = 0; byte < 0x7F; ++byte) {
    map.is_plain_[static_cast<uint8_t>(byte)] = map.FindPrefix({&byte, 1}, false).length == 0;
  }
  return map;
}

CharacterMap::Match CharacterMap::FindPrefix(std::string_view text, bool longest) const {
  const auto unit_at = [&](size_t node) { return node < units_.size() ? units_[node] : 0; };
  const auto offset = [](uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); };
  Match match;
  size_t node = offset(unit_at(0));
  for (size_t length = 1; length <= text.size() && (longest || match.length == 0); ++length) {
    const auto byte = static_cast<uint8_t>(text[length - 1]);
    node ^= byte;
    const uint32_t unit = unit_at(node);
    if (byte == 0 || (unit & 0x800000FF) != byte) break;
    node ^= offset(unit);
    if ((unit & 0x100) == 0) continue;
    const size_t start = unit_at(node) & 0x7FFFFFFF;
    const bool whole_characters = start < strings_.size() && !IsContinuationByte(strings_[start]) &&
                                  CharacterStart(text, length) == length;
    if (whole_characters) match = {strings_.c_str() + start, length};
  }
  return match;
}

std::string CharacterMap::ReplaceLongestMatches(std::string_view text) const {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const Match match = FindPrefix(text, true);
    const size_t length = match.length > 0 ? match.length : CharacterLength(text[0]);
    out += match.length > 0 ? match.replacement : text.substr(0, length);
    text.remove_prefix(length);
  }
  return out;
}

std::string CharacterMap::ReplaceGraphemes(std::string_view text) const {
  constexpr size_t kMaxWholeGrapheme = 5;
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    // A mark may follow the last plain character.
    const auto* end = std::ranges::find_if(text, [&](uint8_t byte) { return !is_plain_[byte]; });
    const size_t plain = std::max<size_t>(end - text.begin(), 1) - 1;
    out += text.substr(0, plain);
    text.remove_prefix(plain);

    const std::string_view grapheme = text.substr(0, GraphemeLength(text));
    text.remove_prefix(grapheme.size());
    const Match whole =
        grapheme.size() <= kMaxWholeGrapheme ? FindPrefix(grapheme, false) : Match();
    out += whole.replacement;
    for (size_t i = 0; whole.length == 0 && i < grapheme.size();
         i += CharacterLength(grapheme[i])) {
      const std::string_view character = grapheme.substr(i, CharacterLength(grapheme[i]));
      const Match match = FindPrefix(character, false);
      out += match.length > 0 ? match.replacement : character;
    }
  }
  return out;
}

}  // namespace tessera
