#include "engine/text/vocabulary.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "engine/text/unicode.h"
#include "engine/weights/files.h"
#include "nlohmann/json.hpp"

namespace tessera {
namespace {

using Json = nlohmann::ordered_json;

// Bounds the table that a file can make us allocate.
constexpr uint64_t kMaxTokenId = 1 << 22;

bool IsId(const Json& value) {
  return value.is_number_integer() && value.get<uint64_t>() <= kMaxTokenId;
}

std::string_view Text(const Json& value) { return value.get_ref<const std::string&>(); }

// Whether `value` is a list of a string and one more value.
bool IsPair(const Json& value) {
  return value.is_array() && value.size() == 2 && value[0].is_string();
}

const Json& List(const Config& object, std::string_view key) {
  static const Json empty = Json::array();
  if (!object.Has(key)) return empty;
  const Json& list = object.json()[std::string(key)];
  if (list.is_array()) return list;
  object.Refuse(key, "it must be a list");
  return empty;
}

std::optional<Merge> SplitMerge(std::string_view line) {
  const size_t space = line.find(' ');
  if (space == std::string_view::npos || line.rfind(' ') != space) return std::nullopt;
  return Merge(line.substr(0, space), line.substr(space + 1));
}

absl::StatusOr<std::vector<std::string_view>> Lines(std::string_view text) {
  if (!IsUtf8(text)) return InvalidArgument("byte ", Utf8PrefixLength(text), " is not UTF-8");
  std::vector<std::string_view> lines;
  for (text = WithoutByteOrderMark(text); !text.empty();) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    lines.push_back(line.substr(0, line.size() - (line.ends_with('\r') ? 1 : 0)));
  }
  return lines;
}

}  // namespace

void Vocabulary::Add(std::string_view token, int32_t id) {
  if (id >= size()) tokens_.resize(id + 1);
  tokens_[id] = token;
  ids_[tokens_[id]] = id;
}

ByteTokens::ByteTokens(const Vocabulary& vocabulary) {
  for (size_t byte = 0; byte < ids_.size(); ++byte) {
    ids_[byte] = vocabulary.Find(absl::StrFormat("<0x%02X>", byte)).value_or(-1);
  }
}

bool ByteTokens::CanSpell(std::string_view text) const {
  return std::ranges::all_of(text, [&](uint8_t byte) { return ids_[byte] >= 0; });
}

Vocabulary ReadTokenIds(const Config& ids_by_token) {
  Vocabulary vocabulary;
  for (const auto& [token, id] : ids_by_token.json().get_ref<const Json::object_t&>()) {
    if (!IsId(id)) {
      ids_by_token.Refuse(token, Cat("an id is an integer from 0 to ", kMaxTokenId));
      break;
    }
    vocabulary.Add(token, id.get<int32_t>());
  }
  return vocabulary;
}

Vocabulary ReadScoredTokens(const Config& model, std::vector<double>& scores) {
  Vocabulary vocabulary;
  for (const Json& entry : List(model, "vocab")) {
    if (!IsPair(entry) || !entry[1].is_number()) {
      model.Refuse("vocab", Cat("entry ", scores.size(), " is not a token and a score"));
      break;
    }
    vocabulary.Add(Text(entry[0]), vocabulary.size());
    scores.push_back(entry[1].get<double>());
  }
  return vocabulary;
}

std::vector<Merge> ReadMerges(const Config& model) {
  std::vector<Merge> merges;
  for (const Json& entry : List(model, "merges")) {
    std::optional<Merge> merge;
    if (entry.is_string()) merge = SplitMerge(Text(entry));
    if (IsPair(entry) && entry[1].is_string()) merge = Merge(Text(entry[0]), Text(entry[1]));
    if (!merge) {
      model.Refuse("merges", Cat("entry ", merges.size(), " is not two tokens"));
      break;
    }
    merges.push_back(*merge);
  }
  return merges;
}

int32_t ReadIdOfPair(const Config& step, std::string_view key) {
  const Json& pair = List(step, key);
  if (IsPair(pair) && IsId(pair[1])) return pair[1].get<int32_t>();
  step.Refuse(key, "it must be a token and its id");
  return 0;
}

bool IsExplicitNull(const Config& object, std::string_view key) {
  return !object.Has(key) && object.json().contains(std::string(key));
}

std::vector<Config> ReadTokenList(const Config& object, std::string_view key) {
  std::vector<Config> tokens;
  for (const Json& entry : List(object, key)) {
    const std::string text = entry.dump();
    absl::StatusOr<Config> token =
        Config::Parse(entry.is_string() ? Cat(R"({"content":)", text, "}") : text, key);
    if (!token.ok() || !token->IsString("content")) {
      object.Refuse(key, Cat("entry ", tokens.size(), " is not a token"));
      break;
    }
    tokens.push_back(*std::move(token));
  }
  return tokens;
}

absl::StatusOr<Vocabulary> ParseTokenLines(std::string_view text) {
  TESSERA_ASSIGN_OR_RETURN(const auto lines, Lines(text));
  Vocabulary vocabulary;
  for (const std::string_view line : lines) vocabulary.Add(TrimRight(line), vocabulary.size());
  return vocabulary;
}

absl::StatusOr<std::vector<Merge>> ParseMergeLines(std::string_view text) {
  TESSERA_ASSIGN_OR_RETURN(const auto lines, Lines(text));
  std::vector<Merge> merges;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].empty() || lines[i].starts_with("#version")) continue;
    const std::optional<Merge> merge = SplitMerge(lines[i]);
    if (!merge) return InvalidArgument("line ", i + 1, " is not two tokens");
    merges.push_back(*merge);
  }
  return merges;
}

}  // namespace tessera
