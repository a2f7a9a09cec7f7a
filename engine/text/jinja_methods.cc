// The methods of Python's strings and dicts, Jinja's global functions, and how they get arguments.
#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "engine/text/jinja_builtins.h"
#include "engine/text/unicode.h"

namespace tessera::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// The subject's text lives as long as the call. Reading it is paid for here.
std::string_view Text(Call& call) {
  const Value subject = call.Subject();
  call.budget().Spend(subject.Weight());
  return subject.AsString();
}

template <bool kLeft, bool kRight>
Value Strip(Call& call) {
  std::string_view text = Text(call);
  const Value characters = call.Get(1, "chars");
  const auto drops = [&](std::string_view character) {
    if (characters.IsMissing()) return IsPythonSpace(FirstCharacter(character));
    call.budget().Spend(characters.AsString().size());
    return characters.text->find(character) != kNowhere;
  };
  while (kLeft && !text.empty() && drops(text.substr(0, CharacterLength(text[0])))) {
    text.remove_prefix(CharacterLength(text[0]));
  }
  while (kRight && !text.empty() && drops(text.substr(CharacterStart(text, text.size() - 1)))) {
    text = text.substr(0, CharacterStart(text, text.size() - 1));
  }
  return String(text);
}

template <bool kAtStart>
Value HasAffix(Call& call) {
  const Value subject = call.Subject();
  const std::string& text = subject.AsString();
  const Value affix = call.Get(1, {});
  call.budget().Spend(affix.Weight());
  return Bool(std::ranges::any_of(
      affix.kind == Value::kTuple ? affix.container->items : std::vector{affix},
      [&](const Value& v) {
        return kAtStart ? text.starts_with(v.AsString()) : text.ends_with(v.AsString());
      }));
}

void AddPart(std::string_view part, std::vector<Value>& parts, Budget& budget) {
  budget.Spend(Budget::kStep);
  budget.CheckSize(Budget::kStep, parts.size());
  parts.push_back(String(part));
}

Value Split(Call& call) {
  std::string_view text = Text(call);
  const Value separator = call.Get(1, "sep");
  const auto limit = static_cast<size_t>(call.Get(2, "maxsplit", Int(-1)).AsInteger());
  std::vector<Value> parts;
  if (separator.IsMissing()) {
    while (!(text = TrimLeft(text, IsPythonSpace)).empty()) {
      const std::string_view rest =
          parts.size() == limit ? "" : TrimLeft(text, [](char32_t c) { return !IsPythonSpace(c); });
      AddPart(text.substr(0, text.size() - rest.size()), parts, call.budget());
      text = rest;
    }
    return List(std::move(parts));
  }
  if (separator.AsString().empty()) Fail("split needs a separator that is not empty");
  for (size_t at = 0; parts.size() < limit && (at = text.find(*separator.text)) != kNowhere;) {
    AddPart(text.substr(0, at), parts, call.budget());
    text.remove_prefix(at + separator.text->size());
  }
  parts.push_back(String(text));
  return List(std::move(parts));
}

Value SplitFromRight(Call& call) {
  std::string_view text = Text(call);
  const std::string separator = call.Get(1, "sep").AsString();
  const auto limit = static_cast<size_t>(call.Get(2, "maxsplit", Int(-1)).AsInteger());
  if (separator.empty()) Fail("rsplit needs a separator that is not empty");
  std::vector<Value> parts;
  for (size_t at = 0; parts.size() < limit && (at = text.rfind(separator)) != kNowhere;) {
    AddPart(text.substr(at + separator.size()), parts, call.budget());
    text = text.substr(0, at);
  }
  parts.push_back(String(text));
  std::ranges::reverse(parts);
  return List(std::move(parts));
}

Value SplitLines(Call& call) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  const std::string_view text = Text(call);
  std::vector<Value> lines;
  size_t start = 0;
  for (size_t position = 0; position < text.size();) {
    const size_t end = position;
    if (kBreaks.find(NextCharacter(text, position)) == kNowhere) continue;
    if (text.substr(end).starts_with("\r\n")) ++position;
    AddPart(text.substr(start, end - start), lines, call.budget());
    start = position;
  }
  if (start < text.size()) lines.push_back(String(text.substr(start)));
  return List(std::move(lines));
}

Value Replace(Call& call) {
  std::string_view text = Text(call);
  const std::string from = call.Get(1, "old").AsString();
  const std::string to = call.Get(2, "new").AsString();
  std::string out;
  size_t at = 0;
  for (auto left = static_cast<size_t>(call.Get(3, "count", Int(-1)).AsInteger());
       left > 0 && (at = text.find(from, at)) != kNowhere; --left) {
    call.budget().CheckSize(out.size());
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
    // An empty string matches between characters.
    at = from.empty() ? CharacterLength(text.empty() ? ' ' : text[0]) : 0;
  }
  return TakeString(out.append(text));
}

std::string Capitalized(std::string_view text) {
  if (text.empty()) return "";
  const size_t first = CharacterLength(text[0]);
  return ToUpper(text.substr(0, first)) + ToLower(text.substr(first));
}

template <bool kFromRight>
Value Find(Call& call) {
  const std::string_view text = Text(call);
  const std::string wanted = call.Get(1, {}).AsString();
  const size_t at = kFromRight ? text.rfind(wanted) : text.find(wanted);
  return Int(at == kNowhere ? -1 : static_cast<int64_t>(CountCharacters(text.substr(0, at))));
}

Value DictItems(Call& call) {
  const Value subject = call.Subject();
  const Container& dict = subject.AsDict();
  std::vector<Value> pairs(dict.keys.size());
  for (size_t i = 0; i < pairs.size(); ++i) {
    pairs[i] = List({dict.keys[i], dict.items[i]}, Value::kTuple);
  }
  return List(std::move(pairs));
}

Value DictGet(Call& call) {
  const Value dict = call.Subject();
  const Value key = call.Get(1, {});
  const Value fallback = call.Get(2, {}, None());
  dict.AsDict();
  return Contains(dict, key, call.budget()) ? Item(dict, key, call.budget()) : fallback;
}

Value Cycle(Call& call) {
  const Value loop = call.Subject();
  const std::vector<Value> choices = call.Rest(1);
  if (loop.kind != Value::kLoop || choices.empty()) Fail("cycle needs a loop and some values");
  return choices[loop.integer % choices.size()];
}

Value Range(Call& call) {
  constexpr size_t kMaxLength = 100000;  // As in Jinja's sandbox.
  std::vector<Value> bounds = call.Rest(0);
  if (bounds.size() == 1) bounds.insert(bounds.begin(), Int(0));
  if (bounds.size() == 2) bounds.push_back(Int(1));
  if (bounds.size() != 3 || bounds[2].AsInteger() == 0) Fail("range needs an end, and a step");
  const int64_t stop = bounds[1].AsInteger();
  const int64_t step = bounds[2].integer;
  std::vector<Value> items;
  for (int64_t i = bounds[0].AsInteger(); step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxLength) Fail("a range has more than ", kMaxLength, " items");
    items.push_back(Int(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return List(std::move(items));
}

Value FormatNow(Call& call) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 512> text{};
  const size_t length =
      std::strftime(text.data(), text.size(), call.Get(0, "format").AsString().c_str(), &local);
  return String({text.data(), length});
}

constexpr NamedBuiltin kMethods[] = {
    {"strip", Strip<true, true>},
    {"lstrip", Strip<true, false>},
    {"rstrip", Strip<false, true>},
    {"startswith", HasAffix<true>},
    {"endswith", HasAffix<false>},
    {"split", Split},
    {"rsplit", SplitFromRight},
    {"splitlines", SplitLines},
    {"replace", Replace},
    {"find", Find<false>},
    {"rfind", Find<true>},
    {"lower", [](Call& call) { return TakeString(ToLower(Text(call))); }},
    {"upper", [](Call& call) { return TakeString(ToUpper(Text(call))); }},
    {"capitalize", [](Call& call) { return TakeString(Capitalized(Text(call))); }},
    {"title",
     [](Call& call) {
       return TakeString(TitleCase(
           Text(call), [](char32_t c) { return !IsWordCharacter(c) || IsNumeric(c) || c == '_'; }));
     }},
    {"join",
     [](Call& call) {
       return TakeString(Join(Iterate(call.Get(1, {}), call.budget()), Text(call), call.budget()));
     }},
    {"items", DictItems},
    {"keys", [](Call& call) { return List(call.Subject().AsDict().keys); }},
    {"values", [](Call& call) { return List(call.Subject().AsDict().items); }},
    {"get", DictGet},
    {"cycle", Cycle},
};

constexpr NamedBuiltin kFunctions[] = {
    {"range", Range},
    {"dict", [](Call& call) { return call.Keywords(Value::kDict); }},
    {"namespace", [](Call& call) { return call.Keywords(Value::kNamespace); }},
    {"raise_exception", [](Call& call) -> Value { Fail(ToText(call.Get(0, "message"))); }},
    {"strftime_now", FormatNow},
};

}  // namespace

Call::Call(std::vector<Value> values, std::span<const std::string> names, Budget& budget)
    : values_(std::move(values)), names_(names), read_(values_.size()), budget_(budget) {}

Value Call::Get(size_t position, std::string_view name, Value fallback) {
  if (position >= positional()) {
    position = positional() + (std::ranges::find(names_, name) - names_.begin());
  }
  if (position == values_.size()) return fallback;
  read_[position] = true;
  return values_[position];
}

std::vector<Value> Call::Rest(size_t position) {
  std::vector<Value> rest;
  for (; position < positional(); ++position) rest.push_back(Get(position, {}));
  return rest;
}

Value Call::Keywords(Value::Kind kind) {
  Value dict = Dict({}, {}, kind);
  for (const std::string& name : names_) dict.container->Set(String(name), Get(positional(), name));
  return dict;
}

void Call::CheckAllRead(std::string_view function) const {
  for (size_t i = 0; i < values_.size(); ++i) {
    if (read_[i]) continue;
    if (i < positional()) Fail("'", function, "' is given too many arguments");
    Fail("'", function, "' does not take the argument '", names_[i - positional()], "'");
  }
}

Builtin FindBuiltin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto entry = std::ranges::find(table, name, &NamedBuiltin::name);
  return entry == table.end() ? nullptr : entry->builtin;
}

Builtin FindMethod(std::string_view name) { return FindBuiltin(kMethods, name); }
Builtin FindFunction(std::string_view name) { return FindBuiltin(kFunctions, name); }

bool IsPythonSpace(char32_t character) {
  return IsWhitespace(character) || (character >= 0x1C && character <= 0x1F);
}

std::string Join(const std::vector<Value>& items, std::string_view separator, Budget& budget) {
  budget.CheckSize(separator.size(), items.size());
  std::string out;
  for (size_t i = 0; i < items.size(); ++i)
    out.append(i > 0 ? separator : "").append(ToText(items[i]));
  return out;
}

std::string TitleCase(std::string_view text, bool (*separates)(char32_t)) {
  std::string out;
  size_t word = 0;
  for (size_t position = 0; position < text.size();) {
    const size_t end = position;
    if (!separates(NextCharacter(text, position))) continue;
    out.append(Capitalized(text.substr(word, end - word))).append(text.substr(end, position - end));
    word = position;
  }
  return out + Capitalized(text.substr(word));
}

}  // namespace tessera::jinja
