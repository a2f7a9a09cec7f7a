#include <algorithm>
#include <array>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "engine/text/jinja_syntax.h"
#include "engine/text/unicode.h"

namespace tessera::jinja {
namespace {

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> Run() && {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != std::string_view::npos && !OpensTag(rest_.substr(tag))) {
        tag = rest_.find('{', tag + 1);
      }
      ReadText(std::min(tag, rest_.size()));
      if (!rest_.empty()) ReadTag();
    }
    Add(Token::kEnd, "the end of the template");
    return std::move(tokens_);
  }

 private:
  static bool OpensTag(std::string_view text) {
    return text.starts_with("{{") || text.starts_with("{%") || text.starts_with("{#");
  }

  // The length of `{% name`, and the space after it, if the text starts so; else 0.
  static size_t BareTagLength(std::string_view text, std::string_view name) {
    std::string_view rest = text.substr(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2);
    rest = TrimLeft(rest);
    if (!text.starts_with("{%") || !rest.starts_with(name)) return 0;
    rest = TrimLeft(rest.substr(name.size()));
    const bool closed =
        rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
    return closed ? text.size() - rest.size() : 0;
  }

  template <typename... Pieces>
  [[noreturn]] void FailHere(const Pieces&... pieces) const {
    Fail("line ", line_, ": ", pieces...);
  }

  void Add(Token::Kind kind, std::string_view text, Value literal = {}) {
    tokens_.push_back({kind, std::string(text), std::move(literal), line_});
  }

  std::string_view Take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool Accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    Take(text.size());
    return true;
  }

  void SkipSpace() { Take(rest_.size() - TrimLeft(rest_, IsPythonSpace).size()); }

  // The tag that follows the text decides how much of its end is kept.
  void ReadText(size_t length) {
    const size_t offset = source_.size() - rest_.size();
    const bool starts_line = offset == 0 || source_[offset - 1] == '\n';
    std::string_view text = Take(length);
    const char sign = rest_.size() > 2 ? rest_[2] : ' ';
    const size_t content = TrimRight(text, IsPythonSpace).size();
    const size_t last_line = text.rfind('\n') + 1;
    if (sign == '-') {
      text = text.substr(0, content);
    } else if (sign != '+' && !rest_.empty() && rest_[1] != '{' && content <= last_line &&
               (last_line > 0 || starts_line)) {
      text = text.substr(0, last_line);
    }
    if (!text.empty()) Add(Token::kText, text);
  }

  // Reads the end of a tag, and the white space that goes with it.
  bool AcceptClosing(std::string_view closing, bool trim_newline) {
    if (Accept(Cat("-", closing))) {
      SkipSpace();
    } else if (Accept(closing)) {
      if (trim_newline) Accept("\n");
    } else {
      return closing != "}}" && Accept(Cat("+", closing));
    }
    return true;
  }

  void ReadRaw() {
    AcceptClosing("%}", /*trim_newline=*/false);
    size_t end = rest_.find("{%");
    while (end != std::string_view::npos && BareTagLength(rest_.substr(end), "endraw") == 0) {
      end = rest_.find("{%", end + 1);
    }
    if (end == std::string_view::npos) FailHere("a raw block is not closed");
    ReadText(end);
    Take(BareTagLength(rest_, "endraw"));
    AcceptClosing("%}", /*trim_newline=*/true);
  }

  void ReadTag() {
    if (!Take(BareTagLength(rest_, "raw")).empty()) {
      ReadRaw();
      return;
    }
    const std::string_view opening = Take(2);
    if (!Accept("-")) Accept("+");
    if (opening == "{#") {
      const size_t end = rest_.find("#}");
      if (end == std::string_view::npos) FailHere("a comment is not closed");
      Take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
      AcceptClosing("#}", /*trim_newline=*/true);
      return;
    }
    const std::string_view closing = opening == "{{" ? "}}" : "%}";
    Add(Token::kSymbol, opening);
    open_braces_ = 0;
    for (SkipSpace(); open_braces_ > 0 || !AcceptClosing(closing, closing == "%}"); SkipSpace()) {
      if (rest_.empty()) FailHere("expected ", closing);
      ReadToken();
    }
    Add(Token::kSymbol, closing);
  }

  void ReadToken() {
    constexpr std::array<std::string_view, 6> kPairs = {"==", "!=", "<=", ">=", "//", "**"};
    const char first = rest_[0];
    if (first == '"' || first == '\'') {
      ReadString();
    } else if (absl::ascii_isdigit(first)) {
      ReadNumber();
    } else if (absl::ascii_isalpha(first) || first == '_') {
      const auto* end = std::ranges::find_if(
          rest_, [](char next) { return !absl::ascii_isalnum(next) && next != '_'; });
      Add(Token::kName, Take(end - rest_.begin()));
    } else {
      open_braces_ += (first == '{') - (first == '}');
      const bool is_pair = std::ranges::count(kPairs, rest_.substr(0, 2)) > 0;
      Add(Token::kSymbol, Take(is_pair ? 2 : CharacterLength(first)));
    }
  }

  void ReadNumber() {
    int64_t integer = 0;
    double real = 0;
    const auto whole = std::from_chars(rest_.begin(), rest_.end(), integer);
    const char* end = std::from_chars(rest_.begin(), rest_.end(), real).ptr;
    if (end[-1] == '.' || tokens_.back().text == ".") end = whole.ptr;  // As in pair.0.name.
    const std::string_view text = Take(end - rest_.begin());
    if (whole.ec != std::errc()) FailHere("the number ", text, " is too large");
    Add(Token::kLiteral, text, end == whole.ptr ? Int(integer) : Float(real));
  }

  void ReadEscape(std::string& out) {
    constexpr std::string_view kNamed = R"(abfnrtv\'")";
    if (rest_.empty() || Accept("\n")) return;
    if (const size_t named = kNamed.find(rest_[0]); named != std::string_view::npos) {
      out += "\a\b\f\n\r\t\v\\'\""[named];
      Take(1);
      return;
    }
    if (rest_[0] == 'N') FailHere(R"(the escape \N is not supported)");
    const size_t hex = std::string_view("xuU").find(rest_[0]);
    const bool is_hex = hex != std::string_view::npos;
    if (is_hex) Take(1);
    const std::string_view digits = rest_.substr(0, is_hex ? 2 << hex : 3);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, is_hex ? 16 : 8).ptr;
    if ((is_hex && end != digits.end()) || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      FailHere("an escape is not a character");
    }
    AppendCharacter(Take(end - digits.begin()).empty() ? '\\' : code, out);
  }

  void ReadString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!Accept(quote)) {
      if (rest_.empty()) FailHere("a string is not closed");
      if (Accept("\\")) {
        ReadEscape(text);
      } else {
        text += Take(1);
      }
    }
    Add(Token::kLiteral, "a string", TakeString(std::move(text)));
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  int open_braces_ = 0;
};

}  // namespace

std::vector<Token> Lex(std::string_view source) {
  if (!IsUtf8(source)) Fail("byte ", Utf8PrefixLength(source), " is not UTF-8");
  std::string text = absl::StrReplaceAll(AbslView(source), {{"\r\n", "\n"}, {"\r", "\n"}});
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).Run();
}

}  // namespace tessera::jinja
