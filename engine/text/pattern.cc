#include "engine/text/pattern.h"

#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/text/unicode.h"
#include "engine/weights/config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace tessera {
namespace {

std::string ErrorText(int code) {
  std::array<PCRE2_UCHAR, 128> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// Respells what PCRE2 would read differently: its \s takes in U+180E, its \w leaves out marks,
// and its classes do not nest.
absl::StatusOr<std::string> FromOniguruma(std::string_view rest) {
  constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  std::string out;
  int open_classes = 0;
  while (!rest.empty()) {
    const bool in_class = open_classes > 0;
    const bool repeats_count = absl::ascii_isdigit(rest[0]) && rest.substr(1).starts_with("}+");
    if (rest.starts_with("\\h") ||
        (in_class ? rest.starts_with("&&") || rest.starts_with("[^") || rest.starts_with("[:")
                  : repeats_count || rest.starts_with("(?m"))) {
      return Unsupported("its syntax at ", rest.substr(0, CharacterStart(rest, 8)));
    }
    const std::string_view item = rest.substr(0, rest[0] == '\\' ? 2 : 1);
    rest.remove_prefix(item.size());
    if (item == "[" || (item == "]" && in_class)) {
      open_classes += item == "[" ? 1 : -1;
      if (!in_class || open_classes == 0) out += item;
    } else if (item == "\\s" || item == "\\S") {
      out += item == "\\s" ? R"(\p{White_Space})" : R"(\P{White_Space})";
    } else if (item == "\\w") {
      out += in_class ? Cat(kWord) : Cat("[", kWord, "]");
    } else {
      out += item == "\\W" && !in_class ? Cat("[^", kWord, "]") : Cat(item);
    }
  }
  return out;
}

}  // namespace

absl::StatusOr<Pattern> Pattern::Compile(std::string_view expression, uint32_t options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Pattern pattern;
  pattern.code_ = {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                                 options | PCRE2_UTF, &error, &offset, nullptr),
                   pcre2_code_free};
  if (pattern.code_ == nullptr) return Unsupported(ErrorText(error));
  pcre2_jit_compile(pattern.code_.get(), PCRE2_JIT_COMPLETE);
  return pattern;
}

absl::StatusOr<Pattern> Pattern::Regex(std::string_view expression) {
  TESSERA_ASSIGN_OR_RETURN(const std::string respelled, FromOniguruma(expression));
  return Compile(respelled, PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
}

Pattern Pattern::FromConfig(const Config& step) {
  const Config source = step.Child("pattern");
  absl::StatusOr<Pattern> pattern = source.Has("Regex")
                                        ? Regex(source.String("Regex"))
                                        : Compile(source.String("String"), PCRE2_LITERAL);
  if (pattern.ok()) return *std::move(pattern);
  step.Refuse("pattern", std::string(pattern.status().message()));
  return {};
}

absl::Status Pattern::Scan(
    std::string_view text,
    absl::FunctionRef<absl::Status(std::string_view, bool matched)> visit) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());
  size_t done = 0;
  for (size_t from = 0; from < text.size();) {
    const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), from, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) return InvalidArgument("defeats the tokenizer's pattern: ", ErrorText(result));
    if (range[0] > done) TESSERA_RETURN_IF_ERROR(visit(text.substr(done, range[0] - done), false));
    if (range[1] > done || done == 0) {  // An empty match counts unless it touches the last one.
      TESSERA_RETURN_IF_ERROR(visit(text.substr(range[0], range[1] - range[0]), true));
    }
    from = done = range[1];
    if (range[0] == from && from < text.size()) from += CharacterLength(text[from]);
  }
  return done < text.size() ? visit(text.substr(done), false) : absl::OkStatus();
}

absl::Status Pattern::ReplaceAll(std::string& text, std::string_view replacement) const {
  std::string out;
  out.reserve(text.size());
  TESSERA_RETURN_IF_ERROR(Scan(text, [&](std::string_view part, bool matched) {
    out += matched ? replacement : part;
    return absl::OkStatus();
  }));
  text = std::move(out);
  return absl::OkStatus();
}

}  // namespace tessera
