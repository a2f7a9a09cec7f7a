#include "server/config/text_file.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/weights/files.h"
#include "unicode/utf8.h"

namespace tessera {
namespace {

// The bytes before the first that is not UTF-8.
size_t ValidPrefix(std::string_view text) {
  for (size_t next = 0; next < text.size();) {
    const size_t start = next;
    UChar32 character = 0;
    U8_NEXT(text, next, text.size(), character);  // NOLINT: ICU's macro.
    if (character < 0) return start;
  }
  return text.size();
}

}  // namespace

bool IsUtf8(std::string_view text) { return ValidPrefix(text) == text.size(); }

absl::StatusOr<std::string> DecodeText(std::string_view bytes) {
  std::string text =
      absl::StrReplaceAll(AbslView(WithoutByteOrderMark(bytes)), {{"\r\n", "\n"}, {"\r", "\n"}});
  // UTF-16 can pass for UTF-8, but for its zero bytes.
  if (const size_t bad = std::min(ValidPrefix(text), text.find('\0')); bad < text.size()) {
    return InvalidArgument("line ", 1 + std::count(text.data(), text.data() + bad, '\n'),
                           text[bad] == '\0' ? " has a zero byte" : " is not UTF-8",
                           "; save the file as UTF-8 text");
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

absl::StatusOr<std::vector<std::string>> DecodeLines(std::string_view bytes) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, DecodeText(bytes));
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  while (!lines.empty() && absl::StripAsciiWhitespace(lines.back()).empty()) lines.pop_back();
  return lines;
}

}  // namespace tessera
