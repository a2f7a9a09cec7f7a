#include "engine/weights/config.h"

#include <cmath>
#include <limits>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

#include "engine/weights/files.h"
#include "engine/weights/json.h"
#include "nlohmann/json.hpp"

namespace tessera {
namespace {

using Json = nlohmann::ordered_json;

// Larger objects, such as label tables, are searched through an index.
constexpr size_t kMaxScannedKeys = 64;

const Json& EmptyObject() {
  static const Json empty = Json::object();
  return empty;
}

std::string Show(const Json& value) {
  constexpr size_t kMaxLength = 120;
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    return Cat(value.get<double>());
  }
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() > kMaxLength ? text.substr(0, kMaxLength) + "..." : text;
}

template <typename T>
std::optional<T> As(const Json& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    if (value.is_string()) return value.get<T>();
  } else if constexpr (std::is_same_v<T, bool>) {
    if (value.is_boolean()) return value.get<T>();
  } else if constexpr (std::is_same_v<T, double>) {
    if (value.is_number()) return value.get<T>();
  } else if (value.is_number()) {  // Whole numbers are also written as 512.0 or 1e4.
    const auto number = value.get<double>();
    constexpr auto kLowest = static_cast<double>(std::numeric_limits<T>::min());
    if (number == std::trunc(number) && number >= kLowest && number < -kLowest) {
      return value.get<T>();
    }
  }
  return std::nullopt;
}

template <typename T>
std::string Expected(const Json& value) {
  std::string kind = Cat("a ", 8 * sizeof(T), "-bit integer");
  if (std::is_same_v<T, std::string>) kind = "a string";
  if (std::is_same_v<T, bool>) kind = "true or false";
  if (std::is_same_v<T, double>) kind = "a number";
  return Cat("must be ", kind, ", not ", Show(value));
}

std::span<const Json> Elements(const Json& value) {
  if (value.is_array()) return value.get_ref<const Json::array_t&>();
  return {&value, 1};
}

}  // namespace

struct Config::Document {
  std::string name = "config";
  Json root;
  absl::Status status;
  std::unordered_map<const Json*, std::unordered_map<std::string_view, const Json*>> indexes;
};

Config::Config() : document_(std::make_shared<Document>()), object_(&EmptyObject()) {}

absl::StatusOr<Config> Config::Parse(std::string_view text, std::string_view name) {
  Config config;
  Document& document = *config.document_;
  document.name = name;
  if (const absl::Status parsed = ParseJson(text, document.root); !parsed.ok()) {
    return WithContext(parsed, name);
  }
  if (!document.root.is_object()) {
    return InvalidArgument(name, ": must be a JSON object, not ", Show(document.root));
  }
  config.object_ = &document.root;
  return config;
}

absl::StatusOr<Config> Config::Load(const std::filesystem::path& file) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  return Parse(text, file.filename().string());
}

absl::StatusOr<Config> Config::LoadIfPresent(const std::filesystem::path& file) {
  // A dangling link is present, and an error: its settings must not be dropped in silence.
  std::error_code ignored;
  const bool present = exists(symlink_status(file, ignored));
  return present ? Load(file) : Parse("{}", file.filename().string());
}

const Json* Config::Find(std::string_view key) const {
  const auto& members = object_->get_ref<const Json::object_t&>();
  const Json* found = nullptr;
  if (members.size() <= kMaxScannedKeys) {
    for (const auto& [name, value] : members) {
      if (name == key) found = &value;
    }
  } else {
    auto& index = document_->indexes[object_];
    if (index.empty()) {
      for (const auto& [name, value] : members) index[name] = &value;
    }
    if (const auto entry = index.find(key); entry != index.end()) found = entry->second;
  }
  return found == nullptr || found->is_null() ? nullptr : found;
}

void Config::Fail(std::string_view key, std::string_view problem) const {
  document_->status.Update(InvalidArgument(document_->name, ": ", path_, key, " ", problem));
}

void Config::Require(std::string_view key) const {
  if (!Has(key)) Fail(key, "is missing");
}

template <typename T>
T Config::Value(std::string_view key, T fallback) const {
  const Json* value = Find(key);
  if (value == nullptr) return fallback;
  if (std::optional<T> converted = As<T>(*value)) return *std::move(converted);
  Fail(key, Expected<T>(*value));
  return As<T>(1).value_or(fallback);
}

template <typename T>
std::vector<T> Config::List(std::string_view key, std::vector<T> fallback) const {
  const Json* value = Find(key);
  if (value == nullptr) return fallback;
  std::vector<T> list;
  for (const Json& element : Elements(*value)) {
    std::optional<T> converted = As<T>(element);
    if (!converted) {
      Fail(value->is_array() ? Cat(key, "[", list.size(), "]") : key, Expected<T>(element));
      return fallback;
    }
    list.push_back(*std::move(converted));
  }
  return list;
}

bool Config::Has(std::string_view key) const { return Find(key) != nullptr; }

std::vector<std::string> Config::Keys() const {
  std::vector<std::string> keys;
  for (const auto& [name, value] : object_->get_ref<const Json::object_t&>()) {
    if (!value.is_null()) keys.push_back(name);
  }
  return keys;
}

int Config::Int(std::string_view key) const {
  Require(key);
  return Int(key, 1);
}

int Config::Int(std::string_view key, int fallback) const { return Value(key, fallback); }

int64_t Config::Int64(std::string_view key, int64_t fallback) const { return Value(key, fallback); }

int Config::Size(std::string_view key) const {
  Require(key);
  return Size(key, 1);
}

int Config::Size(std::string_view key, int fallback) const {
  const int size = Int(key, fallback);
  if (size > 0 || !Has(key)) return size;
  Fail(key, Cat("must be positive, not ", size));
  return 1;
}

double Config::Float(std::string_view key) const {
  Require(key);
  return Float(key, 1);
}

double Config::Float(std::string_view key, double fallback) const { return Value(key, fallback); }

bool Config::Bool(std::string_view key, bool fallback) const { return Value(key, fallback); }

std::string Config::String(std::string_view key) const {
  Require(key);
  return String(key, "");
}

std::string Config::String(std::string_view key, std::string_view fallback) const {
  return Value(key, std::string(fallback));
}

std::vector<int> Config::Ints(std::string_view key, std::vector<int> fallback) const {
  return List(key, std::move(fallback));
}

std::vector<int64_t> Config::Int64s(std::string_view key) const { return List<int64_t>(key, {}); }

std::vector<double> Config::Floats(std::string_view key, std::vector<double> fallback) const {
  return List(key, std::move(fallback));
}

std::vector<std::string> Config::Strings(std::string_view key) const {
  return List<std::string>(key, {});
}

Config Config::Nested(const Json& object, std::string_view name) const {
  if (!object.is_object()) Fail(name, Cat("must be an object, not ", Show(object)));
  Config child = *this;
  child.object_ = object.is_object() ? &object : &EmptyObject();
  child.path_ = Cat(path_, name, ".");
  return child;
}

Config Config::Child(std::string_view key) const {
  const Json* value = Find(key);
  return Nested(value != nullptr ? *value : EmptyObject(), key);
}

std::vector<Config> Config::Children(std::string_view key) const {
  std::vector<Config> children;
  if (const Json* value = Find(key)) {
    for (const Json& element : Elements(*value)) {
      children.push_back(Nested(element, Cat(key, "[", children.size(), "]")));
    }
  }
  return children;
}

bool Config::IsObject(std::string_view key) const {
  const Json* value = Find(key);
  return value != nullptr && value->is_object();
}

bool Config::IsString(std::string_view key) const {
  const Json* value = Find(key);
  return value != nullptr && value->is_string();
}

void Config::Refuse(std::string_view key, std::string_view reason) const {
  const Json* value = Find(key);
  document_->status.Update(Unsupported(document_->name, ": ", path_, key, " = ",
                                       value != nullptr ? Show(*value) : "null",
                                       " is not supported", reason.empty() ? "" : ": ", reason));
}

absl::Status Config::status() const { return document_->status; }

const Json& Config::json() const { return *object_; }

}  // namespace tessera
