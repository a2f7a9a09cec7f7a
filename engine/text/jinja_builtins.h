#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/jinja_value.h"

namespace tessera::jinja {

// The arguments of a call. The subject of a filter, test or method is the first.
class Call {
 public:
  // `names` belong to the last of `values`.
  Call(std::vector<Value> values, std::span<const std::string> names, Budget& budget);

  // The argument at this position or with this name, or else the fallback.
  Value Get(size_t position, std::string_view name, Value fallback = {});
  Value Subject() { return Get(0, {}); }
  // Replaces the subject by its text, as filters on strings do.
  void PrintSubject() { values_[0] = TakeString(ToText(values_[0])); }
  // The positional arguments from `position` on.
  std::vector<Value> Rest(size_t position);
  // The named arguments, as a value of this kind.
  Value Keywords(Value::Kind kind);
  // Fails if an argument was never read, so that none is ignored in silence.
  void CheckAllRead(std::string_view function) const;

  Budget& budget() const { return budget_; }

 private:
  size_t positional() const { return values_.size() - names_.size(); }

  std::vector<Value> values_;
  std::span<const std::string> names_;
  std::vector<bool> read_;
  Budget& budget_;
};

using Builtin = Value (*)(Call&);

struct NamedBuiltin {
  std::string_view name;
  Builtin builtin;
};

// Each gives null for a name that it lacks.
Builtin FindBuiltin(std::span<const NamedBuiltin> table, std::string_view name);
Builtin FindFilter(std::string_view name);
Builtin FindTest(std::string_view name);
Builtin FindMethod(std::string_view name);
Builtin FindFunction(std::string_view name);

// Python's white space, which takes in four more control characters than Unicode's.
bool IsPythonSpace(char32_t character);
std::string Join(const std::vector<Value>& items, std::string_view separator, Budget& budget);
// Capitalises each run of characters between separators.
std::string TitleCase(std::string_view text, bool (*separates)(char32_t));

}  // namespace tessera::jinja
