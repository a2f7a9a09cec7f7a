#include "engine/weights/json.h"

#include <array>
#include <limits>
#include <string>
#include <unordered_map>
#include <vector>

#include "nlohmann/json.hpp"

namespace tessera {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxDepth = 128;

// The parser refuses these words, so each travels through it as an odd spelling of zero.
struct NonFinite {
  std::string_view word;
  std::string_view disguise;
  double value;
};
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::array<NonFinite, 3> kNonFinite = {{
    {"Infinity", "0E-00001", kInfinity},
    {"-Infinity", "-0E-00001", -kInfinity},
    {"NaN", "0E-00002", std::numeric_limits<double>::quiet_NaN()},
}};

std::string DisguiseNonFinite(std::string_view text) {
  std::string out;
  bool quoted = false;
  while (!text.empty()) {
    size_t length = quoted && text[0] == '\\' ? std::min<size_t>(2, text.size()) : 1;
    std::string_view piece = text.substr(0, length);
    if (text[0] == '"') quoted = !quoted;
    for (const NonFinite& number : kNonFinite) {
      if (quoted || !text.starts_with(number.word)) continue;
      piece = number.disguise;
      length = number.word.size();
    }
    out += piece;
    text.remove_prefix(length);
  }
  return out;
}

class TreeBuilder final : public nlohmann::json_sax<Json> {
 public:
  Json& root() { return open_.front().values.front(); }
  const std::string& error() const { return error_; }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& spelling) override {
    for (const NonFinite& number : kNonFinite) {
      if (spelling == number.disguise) value = number.value;
    }
    return Add(value);
  }
  bool string(std::string& value) override { return Add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool key(std::string& name) override {
    open_.back().keys.push_back(name);
    return true;
  }

  bool start_array(size_t /*size*/) override { return Open(); }
  bool end_array() override { return Add(Close().values); }

  bool start_object(size_t /*size*/) override { return Open(); }
  bool end_object() override {
    auto [keys, values] = Close();
    Json::object_t members;
    members.reserve(keys.size());  // Growing would copy the values, because the keys are const.
    std::unordered_map<std::string_view, Json*> slots;
    for (size_t i = 0; i < keys.size(); ++i) {
      Json*& slot = slots[keys[i]];
      if (slot == nullptr) slot = &members.emplace_back(keys[i], nullptr).second;
      *slot = std::move(values[i]);
    }
    return Add(std::move(members));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] ..."
    error_ = message.substr(message.find(' ') + 1, 200);
    return false;
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool Add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool Open() {
    if (open_.size() > kMaxDepth) {
      error_ = Cat("nested more than ", kMaxDepth, " deep");
      return false;
    }
    open_.emplace_back();
    return true;
  }

  Container Close() {
    Container closed = std::move(open_.back());
    open_.pop_back();
    return closed;
  }

  std::vector<Container> open_ = std::vector<Container>(1);
  std::string error_;
};

}  // namespace

absl::Status ParseJson(std::string_view text, Json& out) {
  std::string disguised;
  if (text.find("NaN") != std::string_view::npos ||
      text.find("Infinity") != std::string_view::npos) {
    disguised = DisguiseNonFinite(text);
    text = disguised;
  }
  TreeBuilder builder;
  if (!Json::sax_parse(text, &builder)) return InvalidArgument("not valid JSON: ", builder.error());
  out = std::move(builder.root());
  return absl::OkStatus();
}

}  // namespace tessera
