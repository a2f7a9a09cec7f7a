#include "engine/text/jinja_value.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "engine/text/unicode.h"

namespace tessera::jinja {
namespace {

constexpr int kMaxNesting = 64;

void Hold(Container& container, const Value& item) {
  if (item.kind == Value::kNamespace) Fail("a namespace cannot be stored in another value");
  container.weight += std::min(item.Weight(), std::numeric_limits<size_t>::max() >> 24);
  if (item.container) container.depth = std::max(container.depth, item.container->depth + 1);
  if (container.depth > kMaxNesting) Fail("a value is nested more than ", kMaxNesting, " deep");
}

size_t IndexOfKey(const Container& dict, const Value& key) {
  return std::ranges::find_if(dict.keys, [&](const Value& other) { return Equal(key, other); }) -
         dict.keys.begin();
}

Value Repeat(const Value& sequence, int64_t count, Budget& budget) {
  const bool empty = !sequence.IsTrue();
  count = empty ? 0 : std::max<int64_t>(count, 0);
  if (sequence.kind == Value::kString) {
    budget.CheckSize(sequence.text->size(), count);
    std::string text;
    for (int64_t i = 0; i < count; ++i) text += *sequence.text;
    return TakeString(std::move(text));
  }
  budget.CheckSize(sequence.Weight(), count);
  const std::vector<Value>& once = sequence.container->items;
  std::vector<Value> items;
  for (int64_t i = 0; i < count; ++i) items.insert(items.end(), once.begin(), once.end());
  return List(std::move(items), sequence.kind);
}

Value IntegerArithmetic(std::string_view op, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  if (op == "+") overflow = __builtin_add_overflow(a, b, &result);
  if (op == "-") overflow = __builtin_sub_overflow(a, b, &result);
  if (op == "*") overflow = __builtin_mul_overflow(a, b, &result);
  if (op == "**") {
    const int64_t factors = std::min(b, 64 + b % 2);  // Past that, only the sign can change.
    for (int64_t i = 0; i < factors && !overflow; ++i) {
      overflow = __builtin_mul_overflow(result, a, &result);
    }
  }
  if (op == "//" || op == "%") {
    if (b == -1) return op == "%" ? Int(0) : IntegerArithmetic("-", 0, a);
    const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
    result = op == "%" ? a % b + (rounds_down ? b : 0) : a / b - (rounds_down ? 1 : 0);
  }
  if (overflow) Fail("an integer needs more than 64 bits");
  return Int(result);
}

Value Arithmetic(std::string_view op, const Value& a, const Value& b) {
  const double x = a.AsNumber();
  const double y = b.AsNumber();
  if (y == 0 && (op == "/" || op == "//" || op == "%")) Fail("division by zero");
  if (a.IsInteger() && b.IsInteger() && op != "/" && (op != "**" || y >= 0)) {
    return IntegerArithmetic(op, a.integer, b.integer);
  }
  if (op == "+") return Float(x + y);
  if (op == "-") return Float(x - y);
  if (op == "*") return Float(x * y);
  if (op == "/") return Float(x / y);
  if (op == "**") return Float(std::pow(x, y));
  const double signed_rest = std::fmod(x, y);
  const double rest =
      signed_rest != 0 && (signed_rest < 0) != (y < 0) ? signed_rest + y : signed_rest;
  return Float(op == "%" ? rest : std::round((x - rest) / y));
}

Value LoopAttribute(const Value& loop, std::string_view name) {
  const std::vector<Value>& items = loop.container->items;
  const int64_t index = loop.integer;
  const auto length = static_cast<int64_t>(items.size());
  if (name == "index0") return Int(index);
  if (name == "index") return Int(index + 1);
  if (name == "first") return Bool(index == 0);
  if (name == "last") return Bool(index + 1 == length);
  if (name == "length") return Int(length);
  if (name == "revindex") return Int(length - index);
  if (name == "revindex0") return Int(length - index - 1);
  if (name == "depth" || name == "depth0") return Int(name == "depth" ? 1 : 0);
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && index + 1 < length) return items[index + 1];
  return Named(Value::kUndefined, std::string(name));
}

// The positions that a slice takes: `count` of them, `step` apart.
struct Stride {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;
};

Stride ResolveSlice(int64_t length, const Value& start, const Value& stop, const Value& stride) {
  const int64_t step =
      stride.kind == Value::kNone ? 1 : std::clamp(stride.AsInteger(), -length - 1, length + 1);
  if (step == 0) Fail("a slice's step cannot be zero");
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + length;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.kind == Value::kNone) return fallback;
    const int64_t index = bound.AsInteger();
    return std::clamp(index < 0 ? index + length : index, low, high);
  };
  const int64_t first = resolve(start, step > 0 ? low : high);
  const int64_t distance = resolve(stop, step > 0 ? high : low) - first;
  return {first, step, std::max<int64_t>((distance + step + (step > 0 ? -1 : 1)) / step, 0)};
}

std::string TakeCharacters(std::string_view text, Stride stride) {
  size_t position = 0;
  const auto move = [&](int64_t characters) {
    for (; characters > 0; --characters) position += CharacterLength(text[position]);
    for (; characters < 0; ++characters) position = CharacterStart(text, position - 1);
  };
  std::string out;
  for (int64_t i = 0; i < stride.count; ++i) {
    move(i == 0 ? stride.first : stride.step);
    out += text.substr(position, CharacterLength(text[position]));
  }
  return out;
}

}  // namespace

Budget::Budget(size_t input_size)
    : max_size_((size_t{16} << 20) + 4 * input_size),
      left_((size_t{128} << 20) + 128 * input_size) {}

void Budget::Spend(size_t work) {
  if (work > left_) Fail("it takes too many steps");
  left_ -= work;
}

void Budget::CheckSize(size_t size, size_t count) const {
  if (count > 0 && size > max_size_ / count)
    Fail("a value passes the limit of ", max_size_, " bytes");
}

int64_t Value::AsInteger() const {
  if (!IsInteger()) Fail("expected an integer, not ", Describe());
  return integer;
}

double Value::AsNumber() const {
  if (!IsNumber()) Fail("expected a number, not ", Describe());
  return kind == kFloat ? real : static_cast<double>(integer);
}

const std::string& Value::AsString() const {
  if (kind != kString) Fail("expected a string, not ", Describe());
  return *text;
}

const Container& Value::AsDict() const {
  if (kind != kDict) Fail("expected a dict, not ", Describe());
  return *container;
}

bool Value::IsTrue() const {
  if (IsMissing()) return false;
  if (IsNumber()) return AsNumber() != 0;
  if (kind == kString) return !text->empty();
  return (kind != kList && kind != kTuple && kind != kDict) || !container->items.empty();
}

size_t Value::Weight() const {
  return Budget::kStep + (text ? text->size() : 0) + (container ? container->weight : 0);
}

std::string Value::Describe() const {
  constexpr std::array kNames = {
      "an undefined value", "none",   "a boolean", "an integer",  "a float",
      "a string",           "a list", "a tuple",   "a generator", "a dict",
      "a namespace",        "a loop", "a function"};
  return kind == kUndefined && text ? Cat("'", *text, "', which is undefined") : kNames[kind];
}

const Value* Container::Find(std::string_view key) const {
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i].kind == Value::kString && *keys[i].text == key) return &items[i];
  }
  return nullptr;
}

void Container::Set(const Value& key, Value item) {
  if (key.container) Fail(key.Describe(), " cannot be a key");
  Hold(*this, key);
  Hold(*this, item);
  const size_t index = IndexOfKey(*this, key);
  if (index == keys.size()) keys.push_back(key);
  items.resize(keys.size());
  items[index] = std::move(item);
}

Value Named(Value::Kind kind, std::string name) {
  return {.kind = kind, .text = std::make_shared<const std::string>(std::move(name))};
}
Value None() { return {Value::kNone}; }
Value Bool(bool value) { return {Value::kBool, value ? 1 : 0}; }
Value Int(int64_t value) { return {Value::kInt, value}; }
Value Float(double value) { return {Value::kFloat, 0, value}; }
Value String(std::string_view value) { return TakeString(std::string(value)); }
Value TakeString(std::string value) { return Named(Value::kString, std::move(value)); }

Value List(std::vector<Value> items, Value::Kind kind) {
  Value list = {.kind = kind, .container = std::make_shared<Container>()};
  for (const Value& item : items) Hold(*list.container, item);
  list.container->items = std::move(items);
  return list;
}

Value Dict(const std::vector<Value>& keys, std::vector<Value> items, Value::Kind kind) {
  Value dict = List({}, kind);
  for (size_t i = 0; i < keys.size(); ++i) dict.container->Set(keys[i], std::move(items[i]));
  return dict;
}

bool Equal(const Value& a, const Value& b) {
  if (a.IsInteger() && b.IsInteger()) return a.integer == b.integer;
  if (a.IsNumber() && b.IsNumber()) return a.AsNumber() == b.AsNumber();
  if (a.kind != b.kind) return false;
  if (a.IsMissing()) return true;
  if (a.text) return *a.text == *b.text;
  const Container& left = *a.container;
  const Container& right = *b.container;
  if (a.IsList()) return std::ranges::equal(left.items, right.items, Equal);
  if (a.kind != Value::kDict || left.keys.size() != right.keys.size()) return &left == &right;
  for (size_t i = 0; i < left.keys.size(); ++i) {
    const size_t other = IndexOfKey(right, left.keys[i]);
    if (other == right.keys.size() || !Equal(left.items[i], right.items[other])) return false;
  }
  return true;
}

bool Less(const Value& a, const Value& b) {
  if (a.IsNumber() && b.IsNumber()) return a.AsNumber() < b.AsNumber();
  if (a.kind == b.kind && a.kind == Value::kString) return *a.text < *b.text;
  if (a.kind != b.kind || !a.IsList()) Fail("cannot order ", a.Describe(), " and ", b.Describe());
  const auto [left, right] = std::ranges::mismatch(a.container->items, b.container->items, Equal);
  return right != b.container->items.end() &&
         (left == a.container->items.end() || Less(*left, *right));
}

bool Contains(const Value& collection, const Value& item, Budget& budget) {
  if (collection.kind == Value::kDict) {
    return IndexOfKey(*collection.container, item) < collection.container->keys.size();
  }
  budget.Spend(collection.Weight());
  if (collection.kind == Value::kString)
    return collection.text->find(item.AsString()) != std::string::npos;
  return std::ranges::any_of(Iterate(collection, budget),
                             [&](const Value& other) { return Equal(item, other); });
}

Value ApplyOperator(std::string_view op, const Value& a, const Value& b, Budget& budget) {
  if (op == "in" || op == "not in") return Bool(Contains(b, a, budget) == (op == "in"));
  if (op == "~") return TakeString(ToText(a) + ToText(b));
  budget.Spend(std::min(a.Weight(), b.Weight()));
  if (op == "==" || op == "!=") return Bool(Equal(a, b) == (op == "=="));
  if (op == "<" || op == ">=") return Bool(Less(a, b) == (op == "<"));
  if (op == ">" || op == "<=") return Bool(Less(b, a) == (op == ">"));
  if (a.IsNumber() && b.IsNumber()) return Arithmetic(op, a, b);
  if (op == "+" && a.kind == b.kind && a.kind == Value::kString)
    return TakeString(*a.text + *b.text);
  if (op == "+" && a.kind == b.kind && a.IsList()) {
    std::vector<Value> items = a.container->items;
    items.insert(items.end(), b.container->items.begin(), b.container->items.end());
    return List(std::move(items), a.kind);
  }
  const auto repeats = [](const Value& v) { return v.kind == Value::kString || v.IsList(); };
  if (op == "*" && repeats(a) && b.IsInteger()) return Repeat(a, b.integer, budget);
  if (op == "*" && repeats(b) && a.IsInteger()) return Repeat(b, a.integer, budget);
  Fail("cannot apply ", op, " to ", a.Describe(), " and ", b.Describe());
}

std::vector<Value> Iterate(const Value& value, Budget& budget) {
  if (value.kind == Value::kUndefined) return {};
  if (value.IsList() || value.kind == Value::kDict) {
    budget.Spend(value.container->items.size() * Budget::kStep);
    return value.IsList() ? value.container->items : value.container->keys;
  }
  if (value.kind != Value::kString) Fail("cannot iterate over ", value.Describe());
  const std::string_view text = *value.text;
  budget.CheckSize(text.size(), Budget::kStep);
  budget.Spend(text.size() * Budget::kStep);
  std::vector<Value> characters;
  for (size_t i = 0; i < text.size(); i += CharacterLength(text[i])) {
    characters.push_back(String(text.substr(i, CharacterLength(text[i]))));
  }
  return characters;
}

Value Attribute(const Value& object, std::string_view name) {
  if (object.kind == Value::kUndefined) Fail("cannot read '", name, "' of ", object.Describe());
  if (object.kind == Value::kLoop) return LoopAttribute(object, name);
  const Value* member = object.container ? object.container->Find(name) : nullptr;
  return member != nullptr ? *member : Named(Value::kUndefined, std::string(name));
}

Value Item(const Value& object, const Value& key, Budget& budget) {
  if (key.kind == Value::kString) return Attribute(object, *key.text);
  if (object.kind == Value::kUndefined) Fail("cannot index ", object.Describe());
  if (object.kind == Value::kDict) {
    const size_t index = IndexOfKey(*object.container, key);
    return index < object.container->items.size() ? object.container->items[index] : Value();
  }
  const bool is_string = object.kind == Value::kString;
  if (!key.IsInteger() || (!is_string && !object.IsList())) return {};
  if (is_string) budget.Spend(object.Weight());
  const int64_t length = is_string ? CountCharacters(*object.text) : object.container->items.size();
  const int64_t index = key.integer < 0 ? key.integer + length : key.integer;
  if (index < 0 || index >= length) return {};
  return is_string ? TakeString(TakeCharacters(*object.text, {index, 1, 1}))
                   : object.container->items[index];
}

Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step,
            Budget& budget) {
  if (object.kind == Value::kString) {
    budget.Spend(object.Weight());
    const Stride stride = ResolveSlice(CountCharacters(*object.text), start, stop, step);
    return TakeString(TakeCharacters(*object.text, stride));
  }
  if (!object.IsList()) Fail("cannot slice ", object.Describe());
  const std::vector<Value>& all = object.container->items;
  const Stride stride = ResolveSlice(all.size(), start, stop, step);
  std::vector<Value> items(stride.count);
  for (int64_t i = 0; i < stride.count; ++i) items[i] = all[stride.first + i * stride.step];
  return List(std::move(items), object.kind);
}

}  // namespace tessera::jinja
