#include "engine/text/unicode.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "unicode/bytestream.h"
#include "unicode/casemap.h"
#include "unicode/normalizer2.h"
#include "unicode/uchar.h"
#include "unicode/utf8.h"

namespace tessera {
namespace {

icu::StringPiece IcuPiece(std::string_view text) {
  return {text.data(), static_cast<int32_t>(text.size())};
}

// The `tokenizers` library takes some of its tables from old versions of Unicode, and so treats
// later characters as plain letters. Models were trained that way.
constexpr int kCategoryVersion = 8;
constexpr int kNormalizationVersion = 9;

bool ExistsIn(int version, char32_t character) {
  UVersionInfo age;
  u_charAge(static_cast<UChar32>(character), age);
  return age[0] <= version;
}

bool HasCategory(char32_t character, uint32_t mask) {
  return (U_GET_GC_MASK(static_cast<UChar32>(character)) & mask) != 0;
}

bool HadCategory(char32_t character, uint32_t mask, int version = kCategoryVersion) {
  switch (character) {  // Moved to another category since.
    case 0x166D:
    case 0x111C9:
      return (mask & U_GC_PO_MASK) != 0;
    case 0x1734:
      return (mask & U_GC_MN_MASK) != 0;
    case 0x1CF2:
    case 0x1CF3:
    case 0xA9BD:
      return (mask & U_GC_MC_MASK) != 0;
    case 0x1885:
    case 0x1886:
      return version > kCategoryVersion && HasCategory(character, mask);
    default:
      return HasCategory(character, mask) && ExistsIn(version, character);
  }
}

// Steps past one character or one broken sequence, and says whether it was a character.
bool SkipSequence(std::string_view bytes, size_t& position) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  UChar32 character = 0;
  U8_NEXT(data, position, bytes.size(), character);  // NOLINT(bugprone-inc-dec-in-conditions)
  return character >= 0;
}

constexpr bool SpellsItself(int byte) {
  return (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
}

struct ByteLevelAlphabet {
  std::array<char16_t, 256> characters{};
  std::array<int16_t, 512> bytes{};
};

constexpr ByteLevelAlphabet kByteLevel = [] {
  ByteLevelAlphabet alphabet;
  alphabet.bytes.fill(-1);
  char16_t spare = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    alphabet.characters[byte] = SpellsItself(byte) ? byte : spare++;
    alphabet.bytes[alphabet.characters[byte]] = byte;
  }
  return alphabet;
}();

}  // namespace

char32_t FirstCharacter(std::string_view text) {
  size_t position = 0;
  return NextCharacter(text, position);
}

char32_t LastCharacter(std::string_view text) {
  return FirstCharacter(text.substr(CharacterStart(text, text.size() - 1)));
}

void AppendCharacter(char32_t character, std::string& out) {
  if (character < 0x80) {
    out += static_cast<char>(character);
    return;
  }
  const int trailing = 1 + (character >= 0x800) + (character >= 0x10000);
  out += static_cast<char>((0xFF80 >> trailing) | (character >> (6 * trailing)));
  for (int i = trailing - 1; i >= 0; --i) {
    out += static_cast<char>(0x80 | ((character >> (6 * i)) & 0x3F));
  }
}

size_t CountCharacters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, IsContinuationByte);
}

size_t AsciiPrefixLength(std::string_view bytes) {
  size_t length = 0;
  for (uint64_t word = 0; length + sizeof(word) <= bytes.size(); length += sizeof(word)) {
    std::memcpy(&word, bytes.data() + length, sizeof(word));
    if ((word & 0x8080808080808080) != 0) break;
  }
  while (length < bytes.size() && (bytes[length] & 0x80) == 0) ++length;
  return length;
}

size_t Utf8PrefixLength(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    if ((bytes[length] & 0x80) == 0) {
      length += AsciiPrefixLength(bytes.substr(length));
    } else if (const size_t start = length; !SkipSequence(bytes, length)) {
      return start;
    }
  }
  return length;
}

size_t BrokenSequenceLength(std::string_view bytes) {
  size_t length = 0;
  SkipSequence(bytes, length);
  return length;
}

bool IsUnfinishedCharacter(std::string_view bytes) {
  return U8_IS_LEAD(bytes[0]) && BrokenSequenceLength(bytes) == bytes.size();
}

bool IsWhitespace(char32_t character) {
  if (character < 0x80) return character == ' ' || (character >= '\t' && character <= '\r');
  return u_isUWhiteSpace(static_cast<UChar32>(character));
}

bool IsWordCharacter(char32_t character) {
  if (character < 0x80) return absl::ascii_isalnum(character) || character == '_';
  return u_isUAlphabetic(static_cast<UChar32>(character)) ||
         HasCategory(character, U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK) ||
         u_hasBinaryProperty(static_cast<UChar32>(character), UCHAR_JOIN_CONTROL);
}

bool IsPunctuation(char32_t character) {
  return character < 0x80 ? absl::ascii_ispunct(character) : HadCategory(character, U_GC_P_MASK);
}

bool IsNumeric(char32_t character) {
  return character < 0x80 ? absl::ascii_isdigit(character) : HasCategory(character, U_GC_N_MASK);
}

bool IsControl(char32_t character) {
  if (character < 0x80) return absl::ascii_iscntrl(character);
  return HadCategory(character, U_GC_CC_MASK | U_GC_CF_MASK | U_GC_CO_MASK);
}

bool IsMark(char32_t character) {
  return HadCategory(character, U_GC_M_MASK, kNormalizationVersion);
}

bool IsNonspacingMark(char32_t character) { return HadCategory(character, U_GC_MN_MASK); }

bool InSameGrapheme(char32_t before, char32_t after) {
  if ((before | after) < 0x80) return before == '\r' && after == '\n';
  const auto kind = [](char32_t character) {
    return u_getIntPropertyValue(static_cast<UChar32>(character), UCHAR_GRAPHEME_CLUSTER_BREAK);
  };
  const auto stands_alone = [](int k) {
    return k == U_GCB_CONTROL || k == U_GCB_CR || k == U_GCB_LF;
  };
  const int left = kind(before);
  const int right = kind(after);
  if (stands_alone(left) || stands_alone(right)) return false;
  return left == U_GCB_PREPEND || right == U_GCB_EXTEND || right == U_GCB_ZWJ ||
         right == U_GCB_SPACING_MARK;
}

std::string_view TrimLeft(std::string_view text, bool (*drop)(char32_t)) {
  while (!text.empty() && drop(FirstCharacter(text))) text.remove_prefix(CharacterLength(text[0]));
  return text;
}

std::string_view TrimRight(std::string_view text, bool (*drop)(char32_t)) {
  while (!text.empty() && drop(LastCharacter(text))) {
    text = text.substr(0, CharacterStart(text, text.size() - 1));
  }
  return text;
}

std::string Normalize(std::string_view text, NormalForm form) {
  constexpr int kMaxMarks = 128;  // ICU sorts marks by insertion.
  const bool canonical = form == NormalForm::kNfc || form == NormalForm::kNfd;
  const bool composed = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  UErrorCode error = U_ZERO_ERROR;
  const icu::Normalizer2* normalizer = icu::Normalizer2::getInstance(
      nullptr, canonical ? "nfc" : "nfkc", composed ? UNORM2_COMPOSE : UNORM2_DECOMPOSE, error);
  TESSERA_CHECK(U_SUCCESS(error));

  std::string out;
  out.reserve(text.size());
  icu::StringByteSink<std::string> sink(&out);
  size_t done = 0;
  const auto normalize_up_to = [&](size_t end) {
    normalizer->normalizeUTF8(0, IcuPiece(text.substr(done, end - done)), sink, nullptr, error);
    done = end;
  };
  int marks = 0;
  for (size_t position = 0; position < text.size();) {
    const size_t start = position;
    const auto character = static_cast<UChar32>(NextCharacter(text, position));
    if (character < 0x80 || normalizer->isInert(character)) {
      marks = 0;
    } else if (!ExistsIn(kNormalizationVersion, character)) {
      normalize_up_to(start);
      out += text.substr(start, position - start);
      done = position;
    } else {
      marks = normalizer->hasBoundaryBefore(character) ? 0 : marks + 1;
      if (marks > 0 && marks % kMaxMarks == 0) normalize_up_to(position);
    }
  }
  normalize_up_to(text.size());
  TESSERA_CHECK(U_SUCCESS(error));
  return out;
}

std::string ToLower(std::string_view text) {
  std::string out;
  icu::StringByteSink<std::string> sink(&out);
  UErrorCode error = U_ZERO_ERROR;
  icu::CaseMap::utf8ToLower("", 0, IcuPiece(text), sink, nullptr, error);
  return out;
}

std::string ToUpper(std::string_view text) {
  std::string out;
  icu::StringByteSink<std::string> sink(&out);
  UErrorCode error = U_ZERO_ERROR;
  icu::CaseMap::utf8ToUpper("", 0, IcuPiece(text), sink, nullptr, error);
  return out;
}

char32_t ByteLevelCharacter(uint8_t byte) { return kByteLevel.characters[byte]; }

int ByteLevelByte(char32_t character) {
  return character < kByteLevel.bytes.size() ? kByteLevel.bytes[character] : -1;
}

}  // namespace tessera
