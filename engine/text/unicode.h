// UTF-8 and the character classes of the `tokenizers` library. Unless a function says otherwise,
// its text must be valid UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tessera {

inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

inline bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

inline int CharacterLength(char lead) {
  const auto byte = static_cast<uint8_t>(lead);
  return 1 + (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
}

// Reads the character at `position` and steps past it.
inline char32_t NextCharacter(std::string_view text, size_t& position) {
  const auto lead = static_cast<uint8_t>(text[position++]);
  if (lead < 0x80) return lead;
  const int length = CharacterLength(static_cast<char>(lead));
  char32_t character = lead & (0x7F >> length);
  for (int i = 1; i < length; ++i) character = (character << 6) | (text[position++] & 0x3F);
  return character;
}

// The start of the character that holds the byte at `position`, which may be the end of the text.
inline size_t CharacterStart(std::string_view text, size_t position) {
  while (position < text.size() && IsContinuationByte(text[position])) --position;
  return position;
}

char32_t FirstCharacter(std::string_view text);
char32_t LastCharacter(std::string_view text);
void AppendCharacter(char32_t character, std::string& out);
size_t CountCharacters(std::string_view text);

// These take any bytes.
size_t AsciiPrefixLength(std::string_view bytes);
size_t Utf8PrefixLength(std::string_view bytes);
inline bool IsAscii(std::string_view bytes) { return AsciiPrefixLength(bytes) == bytes.size(); }
inline bool IsUtf8(std::string_view bytes) { return Utf8PrefixLength(bytes) == bytes.size(); }
// For bytes that do not start with a character: how many of them could still begin one, at least 1.
size_t BrokenSequenceLength(std::string_view bytes);
bool IsUnfinishedCharacter(std::string_view bytes);

bool IsWhitespace(char32_t character);
bool IsWordCharacter(char32_t character);  // As \w matches.
bool IsPunctuation(char32_t character);    // Includes ASCII's symbols.
bool IsNumeric(char32_t character);
bool IsControl(char32_t character);  // Includes format and private characters.
bool IsMark(char32_t character);
bool IsNonspacingMark(char32_t character);
// The rules of UAX #29 that join a base to its marks; not those for Hangul, flags or emoji.
bool InSameGrapheme(char32_t before, char32_t after);

std::string_view TrimLeft(std::string_view text, bool (*drop)(char32_t) = IsWhitespace);
std::string_view TrimRight(std::string_view text, bool (*drop)(char32_t) = IsWhitespace);

enum class NormalForm : uint8_t { kNfc, kNfd, kNfkc, kNfkd };

// Linear in time: a run of more than 128 combining marks is put in order 128 at a time.
std::string Normalize(std::string_view text, NormalForm form);

// Unicode's full case mappings, in no language.
std::string ToLower(std::string_view text);
std::string ToUpper(std::string_view text);

// GPT-2's alphabet, which spells each byte as a printable character.
char32_t ByteLevelCharacter(uint8_t byte);
int ByteLevelByte(char32_t character);  // -1 outside the alphabet.

}  // namespace tessera
