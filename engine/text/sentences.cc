#include "engine/text/sentences.h"

#include <unicode/ubrk.h>
#include <unicode/uchar.h>
#include <unicode/utext.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>

#include "absl/strings/ascii.h"
#include "engine/text/unicode.h"

namespace tessera {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// Abbreviations that usually come before a name or a number, and seldom end a sentence.
constexpr std::string_view kTitles[] = {
    "Adm",  "Apr",  "Art",    "Aug", "Capt", "Cmdr", "Col", "Dec", "Dr",  "Dra",
    "Feb",  "Fig",  "Fr",     "Gen", "Gov",  "Hon",  "Hr",  "Jan", "Lt",  "Maj",
    "Mme",  "Mlle", "Mr",     "Mrs", "Ms",   "Mt",   "Mx",  "Nov", "Nr",  "Oct",
    "Pres", "Prof", "Rep",    "Rev", "Sen",  "Sept", "Sgt", "Sr",  "Sra", "Srta",
    "St",   "Vol",  "approx", "bzw", "ca",   "cf",   "pp",  "vgl", "vs"};
// The languages that write an ordinal as a number and a full stop.
constexpr std::string_view kDottedOrdinals[] = {"cs", "da", "de", "et", "fi", "hr", "hu", "is",
                                                "lv", "nb", "no", "pl", "sk", "sl", "sr", "tr"};

template <size_t kSize>
bool Contains(const std::string_view (&list)[kSize], std::string_view word) {
  return std::ranges::find(list, word) != std::end(list);
}

// The character before `at`, which moves back over it.
char32_t PreviousCharacter(std::string_view text, size_t& at) {
  at = CharacterStart(text, at - 1);
  return FirstCharacter(text.substr(at));
}

bool IsSpacing(char32_t character) {
  constexpr char32_t kByteOrderMark = 0xFEFF;
  return IsWhitespace(character) || character == kByteOrderMark;
}

std::string_view Trim(std::string_view text) {
  return TrimRight(TrimLeft(text, IsSpacing), IsSpacing);
}

bool HasLetter(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    if (u_isalpha(NextCharacter(text, at))) return true;
  }
  return false;
}

bool IsSmallNumber(std::string_view word) {
  return !word.empty() && word.size() <= 2 && std::ranges::all_of(word, absl::ascii_isdigit);
}

// The length of the "-", "2." or "##" that starts a list item or a heading, or 0.
size_t MarkerLength(std::string_view line) {
  const size_t length = line.find_first_of(" \t");
  if (length == kNowhere) return 0;
  const std::string_view word = line.substr(0, length);
  const bool numbered =
      (word.ends_with('.') || word.ends_with(')')) && IsSmallNumber(word.substr(0, length - 1));
  const bool heading = word.find_first_not_of('#') == kNowhere;
  return numbered || heading || word == "-" || word == "*" || word == "•" ? length : 0;
}

// Whether a sentence goes on with `after`, though Unicode would end it with `before`.
bool Continues(std::string_view before, std::string_view after, bool dotted_ordinals) {
  if (before.empty() || after.empty()) return false;
  size_t at = before.size();
  const char32_t last = PreviousCharacter(before, at);
  const char32_t first = FirstCharacter(after);
  if (last == ')' || u_hasBinaryProperty(last, UCHAR_QUOTATION_MARK)) return u_islower(first);
  if (last != '.') return false;

  const size_t stop = at;
  size_t start = at;
  int characters = 0;
  char32_t preceding = ' ';
  while (at > 0 && u_isalnum(preceding = PreviousCharacter(before, at))) {
    start = at;
    ++characters;
  }
  if (start == 0) preceding = ' ';
  const std::string_view word = before.substr(start, stop - start);
  if (IsSmallNumber(word)) return dotted_ordinals && IsSpacing(preceding);
  if (word == "No") return u_isdigit(first);
  if (characters != 1) return Contains(kTitles, word);
  // The end of "U.S." or "e.g.", or an initial.
  const char32_t letter = FirstCharacter(word);
  if (preceding == '.') return u_isalpha(letter);
  return (IsSpacing(preceding) || preceding == '-') && u_isupper(letter) && letter != 'I';
}

std::string Unwrap(std::string_view sentence) {
  std::string text;
  for (size_t line_end; (line_end = sentence.find_first_of("\r\n")) != kNowhere;) {
    text.append(Trim(sentence.substr(0, line_end))).push_back(' ');
    sentence = Trim(sentence.substr(line_end));
  }
  return text.append(sentence);
}

// The runs of lines that a sentence can span, without their markers.
std::vector<std::string_view> SplitBlocks(std::string_view document) {
  std::vector<std::string_view> blocks;
  bool open = false;     // Whether the last block can take another line.
  bool listing = false;  // Whether it has a marker.
  while (!document.empty()) {
    const size_t length = std::min(document.find_first_of("\r\n"), document.size());
    const std::string_view line = Trim(document.substr(0, length));
    document.remove_prefix(length);
    document.remove_prefix(document.starts_with("\r\n") ? 2 : !document.empty());
    if (!HasLetter(line) && std::ranges::none_of(line, absl::ascii_isdigit)) {
      open = false;
      continue;
    }
    size_t marker = MarkerLength(line);
    // As in Markdown, only the number 1 starts a list in the middle of a paragraph.
    if (open && !listing && absl::ascii_isdigit(line[0]) && (marker != 2 || line[0] != '1')) {
      marker = 0;
    }
    if (open && marker == 0) {
      blocks.back() = {std::to_address(blocks.back().begin()), std::to_address(line.end())};
    } else {
      blocks.push_back(line.substr(marker));
      listing = marker > 0;
    }
    open = marker == 0 || !line.starts_with('#');
  }
  return blocks;
}

// Where Unicode ends the sentences of `block`, read as one line.
absl::StatusOr<std::vector<size_t>> UnicodeBoundaries(std::string_view block) {
  std::string line(block);
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  UErrorCode error = U_ZERO_ERROR;
  thread_local const std::unique_ptr<UBreakIterator, decltype(&ubrk_close)> iterator(
      ubrk_open(UBRK_SENTENCE, "", nullptr, 0, &error), ubrk_close);
  if (iterator == nullptr) return absl::InternalError("ICU has no rules for sentences");
  const std::unique_ptr<UText, decltype(&utext_close)> text(
      utext_openUTF8(nullptr, line.data(), line.size(), &error), utext_close);
  ubrk_setUText(iterator.get(), text.get(), &error);
  if (U_FAILURE(error)) return absl::InternalError(u_errorName(error));
  std::vector<size_t> boundaries;
  for (int32_t at; (at = ubrk_next(iterator.get())) != UBRK_DONE;) boundaries.push_back(at);
  return boundaries;
}

}  // namespace

absl::StatusOr<std::vector<Sentence>> SplitSentences(std::string_view document,
                                                     std::string_view language) {
  if (document.size() > std::numeric_limits<int32_t>::max()) {
    return InvalidArgument("is longer than 2 GiB");
  }
  if (const size_t valid = Utf8PrefixLength(document); valid < document.size()) {
    return InvalidArgument("is not UTF-8 at byte ", valid);
  }
  const bool dotted_ordinals = Contains(kDottedOrdinals, language);
  std::vector<Sentence> sentences;
  for (const std::string_view block : SplitBlocks(document)) {
    TESSERA_ASSIGN_OR_RETURN(const std::vector<size_t> boundaries, UnicodeBoundaries(block));
    size_t start = 0;
    for (const size_t end : boundaries) {
      const std::string_view sentence = Trim(block.substr(start, end - start));
      if (Continues(sentence, block.substr(end), dotted_ordinals)) continue;
      start = end;
      if (!HasLetter(sentence)) continue;
      const size_t begin = sentence.data() - document.data();
      sentences.push_back(
          {.begin = begin, .end = begin + sentence.size(), .text = Unwrap(sentence)});
    }
  }
  return sentences;
}

}  // namespace tessera
