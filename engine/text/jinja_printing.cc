// Values as Python prints them: str(), repr() and json.dumps().
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

#include "engine/text/jinja_value.h"
#include "engine/text/unicode.h"

namespace tessera::jinja {
namespace {

std::string FloatText(double value) {
  if (!std::isfinite(value)) return Cat(value);
  const double size = std::abs(value);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 48> buffer{};
  std::string text(buffer.data(),
                   std::to_chars(buffer.begin(), buffer.end(), value,
                                 fixed ? std::chars_format::fixed : std::chars_format::scientific)
                       .ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

std::string Escape(std::string_view prefix, uint32_t code, absl::PadSpec width) {
  return Cat(prefix, absl::Hex(code, width));
}

std::string QuoteForPython(std::string_view text) {
  constexpr std::string_view kNamed = "\n\r\t\\";
  const bool has_single = text.find('\'') != std::string_view::npos;
  const char quote = has_single && text.find('"') == std::string_view::npos ? '"' : '\'';
  std::string out(1, quote);
  for (size_t position = 0; position < text.size();) {
    const size_t named = kNamed.find(text[position]);
    const bool is_quote = text[position] == quote;
    const char32_t character = NextCharacter(text, position);
    if (named != std::string_view::npos || is_quote) {
      out += {'\\', is_quote ? quote : "nrt\\"[named]};
    } else if (character == ' ' || !(IsControl(character) || IsWhitespace(character))) {
      AppendCharacter(character, out);
    } else if (character <= 0xFF) {
      out += Escape("\\x", character, absl::kZeroPad2);
    } else {
      out += character <= 0xFFFF ? Escape("\\u", character, absl::kZeroPad4)
                                 : Escape("\\U", character, absl::kZeroPad8);
    }
  }
  return out + quote;
}

void AppendJsonString(std::string_view text, bool ensure_ascii, std::string& out) {
  constexpr std::string_view kNamed = "\"\\\n\r\t\b\f";
  out += '"';
  for (size_t position = 0; position < text.size();) {
    const size_t named = kNamed.find(text[position]);
    const char32_t character = NextCharacter(text, position);
    if (named != std::string_view::npos) {
      out += {'\\', R"("\nrtbf)"[named]};
    } else if (character >= ' ' && (character <= '~' || !ensure_ascii)) {
      AppendCharacter(character, out);
    } else if (character <= 0xFFFF) {
      out += Escape("\\u", character, absl::kZeroPad4);
    } else {  // A surrogate pair.
      out += Escape("\\u", 0xD7C0 + (character >> 10), absl::kZeroPad4);
      out += Escape("\\u", 0xDC00 + (character & 0x3FF), absl::kZeroPad4);
    }
  }
  out += '"';
}

std::string Represent(const Value& value) {
  if (value.kind == Value::kUndefined) return "Undefined";
  return value.kind == Value::kString ? QuoteForPython(*value.text) : ToText(value);
}

std::string JsonScalar(const Value& value) {
  if (value.kind == Value::kNone) return "null";
  if (value.kind == Value::kBool) return value.IsTrue() ? "true" : "false";
  if (!value.IsNumber()) Fail("cannot write ", value.Describe(), " as JSON");
  return ToText(value);
}

void AppendJson(const Value& value, const JsonStyle& style, const Budget& budget, int depth,
                std::string& out) {
  const bool is_dict = value.kind == Value::kDict;
  if (value.kind == Value::kString) {
    AppendJsonString(*value.text, style.ensure_ascii, out);
    return;
  }
  if (!is_dict && value.kind != Value::kList && value.kind != Value::kTuple) {
    out += JsonScalar(value);
    return;
  }
  const auto& [items, keys, weight, nesting] = *value.container;
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  if (is_dict && style.sort_keys) {
    std::ranges::stable_sort(order, Less, [&](size_t i) { return value.container->keys[i]; });
  }
  const auto break_line = [&](int levels) {
    if (style.indent) out += '\n';
    for (int i = 0; style.indent && i < levels; ++i) {
      budget.CheckSize(out.size());
      out += *style.indent;
    }
  };
  out += is_dict ? '{' : '[';
  for (const size_t i : order) {
    budget.CheckSize(out.size());
    if (i != order.front()) out += style.item_separator;
    break_line(depth + 1);
    if (is_dict) {
      const bool is_string = keys[i].kind == Value::kString;
      AppendJsonString(is_string ? *keys[i].text : JsonScalar(keys[i]), style.ensure_ascii, out);
      out += style.key_separator;
    }
    AppendJson(items[i], style, budget, depth + 1, out);
  }
  if (!items.empty()) break_line(depth);
  out += is_dict ? '}' : ']';
}

}  // namespace

std::string ToText(const Value& value) {
  if (value.kind == Value::kString) return *value.text;
  if (value.kind == Value::kUndefined) return "";
  if (value.kind == Value::kNone) return "None";
  if (value.kind == Value::kBool) return value.IsTrue() ? "True" : "False";
  if (value.kind == Value::kInt) return Cat(value.integer);
  if (value.kind == Value::kFloat) return FloatText(value.real);
  const bool is_dict = value.kind == Value::kDict;
  const bool is_tuple = value.kind == Value::kTuple;
  if (!is_dict && !is_tuple && value.kind != Value::kList) Fail("cannot print ", value.Describe());
  const Container& container = *value.container;
  std::string inside;
  for (size_t i = 0; i < container.items.size(); ++i) {
    if (i > 0) inside += ", ";
    if (is_dict) inside += Represent(container.keys[i]) + ": ";
    inside += Represent(container.items[i]);
  }
  if (is_tuple) return Cat("(", inside, container.items.size() == 1 ? ",)" : ")");
  return is_dict ? Cat("{", inside, "}") : Cat("[", inside, "]");
}

std::string ToJson(const Value& value, const JsonStyle& style, const Budget& budget) {
  std::string out;
  AppendJson(value, style, budget, 0, out);
  return out;
}

}  // namespace tessera::jinja
