// Jinja's filters and tests, with transformers' own `tojson`.
#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "engine/text/jinja_builtins.h"
#include "engine/text/unicode.h"

namespace tessera::jinja {
namespace {

std::vector<Value> Items(Call& call) { return Iterate(call.Subject(), call.budget()); }

Value Invoke(Builtin builtin, std::string_view name, Value subject, std::vector<Value> arguments,
             Budget& budget) {
  if (builtin == nullptr) Fail("'", name, "' is not supported");
  budget.Spend(Budget::kStep);
  arguments.insert(arguments.begin(), std::move(subject));
  Call call(std::move(arguments), {}, budget);
  Value result = builtin(call);
  call.CheckAllRead(name);
  return result;
}

Value ViaMethod(Call& call, std::string_view method) {
  call.PrintSubject();
  return FindMethod(method)(call);
}

// Follows a path such as "function.name". No path gives the item itself.
Value Member(Value item, const Value& path, Budget& budget) {
  if (path.IsMissing()) return item;
  if (path.kind != Value::kString) return Item(item, path, budget);
  for (std::string_view rest = *path.text; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find('.'));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    int64_t index = 0;
    item = absl::SimpleAtoi(AbslView(name), &index) ? Item(item, Int(index), budget)
                                                    : Attribute(item, name);
  }
  return item;
}

std::vector<Value> Members(Call& call, const Value& path) {
  std::vector<Value> items = Items(call);
  for (Value& item : items) item = Member(item, path, call.budget());
  return items;
}

Value Length(Call& call) {
  const Value subject = call.Subject();
  if (subject.kind == Value::kUndefined) return Int(0);
  if (subject.container) return Int(static_cast<int64_t>(subject.container->items.size()));
  call.budget().Spend(subject.Weight());
  return Int(static_cast<int64_t>(CountCharacters(subject.AsString())));
}

template <int kIndex>
Value End(Call& call) {
  const Value subject = call.Subject();
  const bool indexed = subject.IsList() || subject.kind == Value::kString;
  return Item(indexed ? subject : List(Items(call)), Int(kIndex), call.budget());
}

Value Default(Call& call) {
  const Value subject = call.Subject();
  const Value fallback = call.Get(1, "default_value", String(""));
  const bool if_false = call.Get(2, "boolean").IsTrue();
  return subject.kind == Value::kUndefined || (if_false && !subject.IsTrue()) ? fallback : subject;
}

template <bool kKeep, bool kByAttribute>
Value Select(Call& call) {
  const Value path = kByAttribute ? call.Get(1, {}) : Value();
  const Value test = call.Get(kByAttribute ? 2 : 1, {});
  const std::vector<Value> arguments = call.Rest(kByAttribute ? 3 : 2);
  std::vector<Value> kept;
  if (!call.Subject().IsTrue()) return List({}, Value::kGenerator);
  for (Value& item : Items(call)) {
    Value verdict = Member(item, path, call.budget());
    if (!test.IsMissing()) {
      const std::string& name = test.AsString();
      verdict = Invoke(FindTest(name), name, verdict, arguments, call.budget());
    }
    if (verdict.IsTrue() == kKeep) kept.push_back(std::move(item));
  }
  return List(std::move(kept), Value::kGenerator);
}

Value Map(Call& call) {
  constexpr size_t kByNameOnly = -1;
  const Value fallback = call.Get(kByNameOnly, "default");
  const Value path = call.Get(kByNameOnly, "attribute");
  const Value filter = call.Get(1, {});
  const std::vector<Value> arguments = call.Rest(2);
  std::vector<Value> items = call.Subject().IsTrue() ? Members(call, path) : std::vector<Value>();
  size_t size = 0;
  for (Value& item : items) {
    if (item.kind == Value::kUndefined && !fallback.IsMissing()) item = fallback;
    if (!path.IsMissing()) continue;
    const std::string& name = filter.AsString();
    item = Invoke(FindFilter(name), name, item, arguments, call.budget());
    call.budget().Spend(item.Weight());
    call.budget().CheckSize(size += item.Weight());
  }
  return List(std::move(items), Value::kGenerator);
}

// Orders items by a member, and strings without regard to case unless asked.
struct Ordering {
  Value path;
  bool case_sensitive;
  Budget& budget;

  Value Key(const Value& item) const {
    const Value key = Member(item, path, budget);
    budget.Spend(key.Weight());
    return key.kind == Value::kString && !case_sensitive ? TakeString(ToLower(*key.text)) : key;
  }
  bool operator()(const Value& a, const Value& b) const { return Less(Key(a), Key(b)); }
};

Value Sorted(std::vector<Value> items, const Ordering& less, bool reverse) {
  std::ranges::stable_sort(
      items, [&](const Value& a, const Value& b) { return reverse ? less(b, a) : less(a, b); });
  return List(std::move(items));
}

Value Sort(Call& call) {
  return Sorted(Items(call),
                {call.Get(3, "attribute"), call.Get(2, "case_sensitive").IsTrue(), call.budget()},
                call.Get(1, "reverse").IsTrue());
}

Value DictSort(Call& call) {
  const bool by_value = call.Get(2, "by", String("key")).AsString() == "value";
  return Sorted(FindMethod("items")(call).container->items,
                {Int(by_value ? 1 : 0), call.Get(1, "case_sensitive").IsTrue(), call.budget()},
                call.Get(3, "reverse").IsTrue());
}

Ordering ReadOrdering(Call& call) {
  return {call.Get(2, "attribute"), call.Get(1, "case_sensitive").IsTrue(), call.budget()};
}

template <bool kLargest>
Value Extreme(Call& call) {
  const Value sorted = Sorted(Items(call), ReadOrdering(call), kLargest);
  return Item(sorted, Int(0), call.budget());
}

Value Unique(Call& call) {
  const Ordering ordering = ReadOrdering(call);
  const Value seen = Dict({}, {});
  for (const Value& item : Items(call)) {
    call.budget().Spend(seen.Weight());
    const Value key = ordering.Key(item);
    if (!Contains(seen, key, call.budget())) seen.container->Set(key, item);
  }
  return List(seen.container->items, Value::kGenerator);
}

Value Reverse(Call& call) {
  const Value subject = call.Subject();
  const bool is_string = subject.kind == Value::kString;
  return Slice(is_string ? subject : List(Items(call), Value::kGenerator), None(), None(), Int(-1),
               call.budget());
}

Value Sum(Call& call) {
  Value total = call.Get(2, "start", Int(0));
  for (const Value& item : Members(call, call.Get(1, "attribute"))) {
    total = ApplyOperator("+", total, item, call.budget());
    call.budget().Spend(total.Weight());
  }
  return total;
}

std::string Indentation(const Value& width, Budget& budget) {
  return width.kind == Value::kString ? *width.text
                                      : ToText(ApplyOperator("*", String(" "), width, budget));
}

Value Indent(Call& call) {
  Budget& budget = call.budget();
  const std::string indentation = Indentation(call.Get(1, "width", Int(4)), budget);
  const bool first = call.Get(2, "first").IsTrue();
  const bool blank = call.Get(3, "blank").IsTrue();
  const Value lines = Invoke(FindMethod("splitlines"), "splitlines",
                             TakeString(call.Subject().AsString() + "\n"), {}, budget);
  budget.CheckSize(indentation.size(), lines.container->items.size());
  std::string out = first ? indentation : "";
  for (bool later = false; const Value& line : lines.container->items) {
    if (std::exchange(later, true)) out += blank || line.IsTrue() ? "\n" + indentation : "\n";
    out += *line.text;
  }
  return TakeString(std::move(out));
}

Value Json(Call& call) {
  JsonStyle style = {.ensure_ascii = call.Get(1, "ensure_ascii").IsTrue(),
                     .sort_keys = call.Get(4, "sort_keys").IsTrue()};
  if (const Value indent = call.Get(2, "indent"); !indent.IsMissing()) {
    style.indent = Indentation(indent, call.budget());
    style.item_separator = ",";
  }
  if (const Value separators = call.Get(3, "separators"); !separators.IsMissing()) {
    style.item_separator = Item(separators, Int(0), call.budget()).AsString();
    style.key_separator = Item(separators, Int(1), call.budget()).AsString();
  }
  return TakeString(ToJson(call.Subject(), style, call.budget()));
}

std::optional<double> ParseNumber(Call& call) {
  const Value value = call.Subject();
  if (value.IsNumber()) return value.AsNumber();
  call.budget().Spend(value.Weight());
  double number = 0;
  if (value.kind == Value::kString && absl::SimpleAtod(*value.text, &number)) return number;
  return std::nullopt;
}

Value ToInt(Call& call) {
  const Value fallback = call.Get(1, "default", Int(0));
  if (call.Subject().IsInteger()) return Int(call.Subject().integer);
  const std::optional<double> number = ParseNumber(call);
  return number && std::abs(*number) < 0x1p63 ? Int(static_cast<int64_t>(*number)) : fallback;
}

Value ToFloat(Call& call) {
  const Value fallback = call.Get(1, "default", Float(0));
  const std::optional<double> number = ParseNumber(call);
  return number ? Float(*number) : fallback;
}

Value Title(Call& call) {
  return TakeString(TitleCase(ToText(call.Subject()), [](char32_t c) {
    return IsPythonSpace(c) || std::u32string_view(U"-({[<").find(c) != std::string_view::npos;
  }));
}

Value Printed(Call& call) { return TakeString(ToText(call.Subject())); }

constexpr NamedBuiltin kFilters[] = {
    {"trim", [](Call& call) { return ViaMethod(call, "strip"); }},
    {"lower", [](Call& call) { return ViaMethod(call, "lower"); }},
    {"upper", [](Call& call) { return ViaMethod(call, "upper"); }},
    {"capitalize", [](Call& call) { return ViaMethod(call, "capitalize"); }},
    {"replace", [](Call& call) { return ViaMethod(call, "replace"); }},
    {"title", Title},
    {"indent", Indent},
    {"string", Printed},
    {"safe", Printed},
    {"tojson", Json},
    {"int", ToInt},
    {"float", ToFloat},
    {"abs",
     [](Call& call) {
       const int sign = call.Subject().AsNumber() < 0 ? -1 : 1;
       return ApplyOperator("*", Int(sign), call.Subject(), call.budget());
     }},
    {"default", Default},
    {"d", Default},
    {"length", Length},
    {"count", Length},
    {"first", End<0>},
    {"last", End<-1>},
    {"list", [](Call& call) { return List(Items(call)); }},
    {"items",
     [](Call& call) {
       return call.Subject().kind == Value::kUndefined ? List({}) : FindMethod("items")(call);
     }},
    {"join",
     [](Call& call) {
       return TakeString(
           Join(Members(call, call.Get(2, "attribute")), ToText(call.Get(1, "d")), call.budget()));
     }},
    {"select", Select<true, false>},
    {"reject", Select<false, false>},
    {"selectattr", Select<true, true>},
    {"rejectattr", Select<false, true>},
    {"map", Map},
    {"sort", Sort},
    {"dictsort", DictSort},
    {"min", Extreme<false>},
    {"max", Extreme<true>},
    {"unique", Unique},
    {"reverse", Reverse},
    {"sum", Sum},
};

template <Value::Kind... kKinds>
Value IsOneOf(Call& call) {
  const Value::Kind kind = call.Subject().kind;
  return Bool(((kind == kKinds) || ...));
}

template <char... kOperator>
Value Holds(Call& call) {
  return ApplyOperator(std::string{kOperator...}, call.Subject(), call.Get(1, {}), call.budget());
}

Value Leaves(Call& call, const Value& divisor, int remainder) {
  return Bool(Equal(ApplyOperator("%", call.Subject(), divisor, call.budget()), Int(remainder)));
}

Value IsSame(const Value& a, const Value& b) { return Bool(a.kind == b.kind && Equal(a, b)); }

using enum Value::Kind;

constexpr NamedBuiltin kTests[] = {
    {"defined", [](Call& call) { return Bool(call.Subject().kind != kUndefined); }},
    {"undefined", IsOneOf<kUndefined>},
    {"none", IsOneOf<kNone>},
    {"boolean", IsOneOf<kBool>},
    {"integer", IsOneOf<kInt>},
    {"float", IsOneOf<kFloat>},
    {"number", IsOneOf<kBool, kInt, kFloat>},
    {"string", IsOneOf<kString>},
    {"mapping", IsOneOf<kDict>},
    {"sequence", IsOneOf<kUndefined, kString, kList, kTuple, kDict>},
    {"iterable", IsOneOf<kUndefined, kString, kList, kTuple, kDict, kGenerator, kLoop>},
    {"callable", IsOneOf<kUndefined, kFunction, kLoop>},
    {"true", [](Call& call) { return IsSame(call.Subject(), Bool(true)); }},
    {"false", [](Call& call) { return IsSame(call.Subject(), Bool(false)); }},
    {"sameas", [](Call& call) { return IsSame(call.Subject(), call.Get(1, "other")); }},
    {"odd", [](Call& call) { return Leaves(call, Int(2), 1); }},
    {"even", [](Call& call) { return Leaves(call, Int(2), 0); }},
    {"divisibleby", [](Call& call) { return Leaves(call, call.Get(1, "num"), 0); }},
    {"in", Holds<'i', 'n'>},
    {"equalto", Holds<'=', '='>},
    {"eq", Holds<'=', '='>},
    {"==", Holds<'=', '='>},
    {"ne", Holds<'!', '='>},
    {"!=", Holds<'!', '='>},
    {"lessthan", Holds<'<'>},
    {"lt", Holds<'<'>},
    {"<", Holds<'<'>},
    {"le", Holds<'<', '='>},
    {"<=", Holds<'<', '='>},
    {"greaterthan", Holds<'>'>},
    {"gt", Holds<'>'>},
    {">", Holds<'>'>},
    {"ge", Holds<'>', '='>},
    {">=", Holds<'>', '='>},
};

}  // namespace

Builtin FindFilter(std::string_view name) { return FindBuiltin(kFilters, name); }
Builtin FindTest(std::string_view name) { return FindBuiltin(kTests, name); }

}  // namespace tessera::jinja
