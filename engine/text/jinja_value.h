// The values of a Jinja template, which behave as Python's do.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/status.h"

namespace tessera::jinja {

// Unwinds the parser or the interpreter, where nearly every operation can fail. ChatTemplate
// catches it and returns a status.
struct Error : std::exception {
  explicit Error(std::string text) : message(std::move(text)) {}

  std::string message;
};

template <typename... Pieces>
[[noreturn]] void Fail(const Pieces&... pieces) {
  throw Error(Cat(pieces...));
}

// Bounds the time and memory of one rendering, in proportion to its input. The unit is a byte.
class Budget {
 public:
  static constexpr size_t kStep = 64;  // The price of one operation or list item.

  explicit Budget(size_t input_size);
  void Spend(size_t work);
  // Call it before making a value of `count` times `size` bytes.
  void CheckSize(size_t size, size_t count = 1) const;

 private:
  size_t max_size_;
  size_t left_;
};

struct Container;

struct Value {
  enum Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kTuple,
    kGenerator,  // What `select` and `map` give: true even when empty.
    kDict,
    kNamespace,  // The only kind that can change. No container holds one, so there are no cycles.
    kLoop,
    kFunction
  };

  Kind kind = kUndefined;
  int64_t integer = 0;  // Also a bool, or a loop's index.
  double real = 0;
  std::shared_ptr<const std::string> text;  // Also the name of a function or an undefined value.
  std::shared_ptr<Container> container;

  bool IsInteger() const { return kind == kInt || kind == kBool; }
  bool IsNumber() const { return IsInteger() || kind == kFloat; }
  bool IsList() const { return kind == kList || kind == kTuple || kind == kGenerator; }
  bool IsMissing() const { return kind == kUndefined || kind == kNone; }

  // These fail on another kind.
  int64_t AsInteger() const;
  double AsNumber() const;
  const std::string& AsString() const;
  const Container& AsDict() const;

  bool IsTrue() const;
  // The size in bytes with everything inside it, which bounds comparing and printing.
  size_t Weight() const;
  // Names the kind, for messages.
  std::string Describe() const;
};

struct Container {
  std::vector<Value> items;
  std::vector<Value> keys;  // One per item of a dict or namespace.
  size_t weight = 0;
  int depth = 0;

  const Value* Find(std::string_view key) const;
  void Set(const Value& key, Value item);
};

Value Named(Value::Kind kind, std::string name);  // Undefined, or a function.
Value None();
Value Bool(bool value);
Value Int(int64_t value);
Value Float(double value);
Value String(std::string_view value);
Value TakeString(std::string value);
Value List(std::vector<Value> items, Value::Kind kind = Value::kList);
Value Dict(const std::vector<Value>& keys, std::vector<Value> items,
           Value::Kind kind = Value::kDict);

bool Equal(const Value& a, const Value& b);
bool Less(const Value& a, const Value& b);
bool Contains(const Value& collection, const Value& item, Budget& budget);
// `op` is spelled as in the template: arithmetic, a comparison, `~`, `in` or `not in`.
Value ApplyOperator(std::string_view op, const Value& a, const Value& b, Budget& budget);

// What a `for` visits: items, keys or characters.
std::vector<Value> Iterate(const Value& value, Budget& budget);
// Both give an undefined value if there is no such member.
Value Attribute(const Value& object, std::string_view name);
Value Item(const Value& object, const Value& key, Budget& budget);
Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step,
            Budget& budget);

std::string ToText(const Value& value);  // Python's str().

// The options of Python's json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};
std::string ToJson(const Value& value, const JsonStyle& style, const Budget& budget);

}  // namespace tessera::jinja
