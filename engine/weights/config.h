#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/status.h"
#include "nlohmann/json_fwd.hpp"

namespace tessera {

// A JSON object such as config.json. Readers never fail: a missing or mistyped key gives a harmless
// value (1 for numbers) and records an error that names the file and the key, which status()
// reports at the end. Copies and children share that record. A null counts as missing.
// Not thread-safe.
class Config {
 public:
  Config();  // An empty object.
  static absl::StatusOr<Config> Parse(std::string_view text, std::string_view name);
  static absl::StatusOr<Config> Load(const std::filesystem::path& file);
  // An empty object if there is no such file.
  static absl::StatusOr<Config> LoadIfPresent(const std::filesystem::path& file);

  bool Has(std::string_view key) const;
  std::vector<std::string> Keys() const;

  int Int(std::string_view key) const;
  int Int(std::string_view key, int fallback) const;
  int64_t Int64(std::string_view key, int64_t fallback) const;
  // An Int that must be positive, such as a width or a number of heads.
  int Size(std::string_view key) const;
  int Size(std::string_view key, int fallback) const;
  double Float(std::string_view key) const;
  double Float(std::string_view key, double fallback) const;
  bool Bool(std::string_view key, bool fallback) const;
  std::string String(std::string_view key) const;
  std::string String(std::string_view key, std::string_view fallback) const;

  // A missing key gives `fallback`, and a lone value a list of one.
  std::vector<int> Ints(std::string_view key, std::vector<int> fallback = {}) const;
  std::vector<int64_t> Int64s(std::string_view key) const;
  std::vector<double> Floats(std::string_view key, std::vector<double> fallback = {}) const;
  std::vector<std::string> Strings(std::string_view key) const;

  // A missing key gives an empty object, or no children.
  Config Child(std::string_view key) const;
  std::vector<Config> Children(std::string_view key) const;
  bool IsObject(std::string_view key) const;
  bool IsString(std::string_view key) const;

  // Records that the key's value is not supported, naming both.
  void Refuse(std::string_view key, std::string_view reason = {}) const;
  absl::Status status() const;

  // For what the readers above cannot express.
  const nlohmann::ordered_json& json() const;

 private:
  struct Document;

  const nlohmann::ordered_json* Find(std::string_view key) const;
  Config Nested(const nlohmann::ordered_json& object, std::string_view name) const;
  void Fail(std::string_view key, std::string_view problem) const;
  void Require(std::string_view key) const;
  template <typename T>
  T Value(std::string_view key, T fallback) const;
  template <typename T>
  std::vector<T> List(std::string_view key, std::vector<T> fallback) const;

  std::shared_ptr<Document> document_;
  const nlohmann::ordered_json* object_ = nullptr;
  std::string path_;
};

}  // namespace tessera
