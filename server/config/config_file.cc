// Reads the JSON config file. Values go through the same parsers as the flags.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/weights/config.h"
#include "engine/weights/files.h"
#include "nlohmann/json.hpp"
#include "server/config/config.h"
#include "server/config/text_file.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

// Keys may be spelled as their flags are, with hyphens.
std::string AsKey(std::string_view name) {
  return absl::StrReplaceAll(AbslView(name), {{"-", "_"}});
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c != b[j - 1])});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

absl::Status UnknownKey(const std::string& key, const std::vector<std::string>& known) {
  const std::string lower = absl::AsciiStrToLower(key);
  const auto distance = [&](const std::string& name) { return EditDistance(lower, name); };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  if (distance(nearest) <= std::max<size_t>(2, nearest.size() / 3)) {
    return InvalidArgument("unknown key; did you mean \"", nearest, "\"?");
  }
  return InvalidArgument("unknown key; the keys are ", absl::StrJoin(known, ", "));
}

const Setting* FindSetting(const std::string& key) {
  for (const Setting& setting : Settings()) {
    if (AsKey(setting.name) == key) return &setting;
  }
  return nullptr;
}

// The value as it would be typed after a flag.
absl::StatusOr<std::string> AsText(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_number()) {
    return InvalidArgument("must be a string or a number, not ", value.type_name());
  }
  const auto number = value.get<double>();
  const bool whole = number == std::trunc(number) && std::abs(number) < 1e18;  // Such as 4e9.
  return whole ? Cat(static_cast<int64_t>(number)) : Cat(number);
}

absl::Status Apply(const Setting& setting, const Json& value, ServerConfig& config) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, AsText(value));
  return setting.apply(text, config);
}

absl::Status Read(const Json& value, std::string& out) {
  if (value.is_string()) out = value.get<std::string>();
  if (out.empty()) return InvalidArgument("must be a string that is not empty");
  return absl::OkStatus();
}

absl::Status ReadLabels(const Json& value, const fs::path& base, std::vector<std::string>& labels) {
  if (value.is_string()) {
    TESSERA_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(base / value.get<std::string>()));
    TESSERA_ASSIGN_OR_RETURN(labels, DecodeLines(bytes));
  } else if (value.is_array() && std::ranges::all_of(value, &Json::is_string)) {
    labels = value.get<std::vector<std::string>>();
  }
  if (!labels.empty()) return absl::OkStatus();
  return InvalidArgument("must be a list of names, or the path of a file with one name per line");
}

absl::Status ReadLanguages(const Json& value, ModelConfig& model) {
  const auto is_pair = [](const Json& pair) {
    return pair.is_array() && pair.size() == 2 && pair[0].is_string() && pair[1].is_string();
  };
  if (!value.is_array() || !std::ranges::all_of(value, is_pair)) {
    return InvalidArgument(R"(must be a list of pairs of source and target, as in [["en", "de"]])");
  }
  for (const Json& pair : value) {
    model.languages.emplace_back(pair[0].get<std::string>(), pair[1].get<std::string>());
  }
  return absl::OkStatus();
}

absl::Status ReadModelKey(const std::string& key, const Json& value, const fs::path& base,
                          ModelConfig& model) {
  if (key == "name") return Read(value, model.name);
  if (key == "source") return Read(value, model.source);
  if (key == "labels") return ReadLabels(value, base, model.labels);
  if (key == "languages") return ReadLanguages(value, model);
  if (key == "default") {
    if (!value.is_boolean()) return InvalidArgument("must be true or false");
    model.is_default = value.get<bool>();
  } else if (key == "max_context") {
    TESSERA_ASSIGN_OR_RETURN(const std::string text, AsText(value));
    if (!absl::SimpleAtoi(text, &model.max_context) || model.max_context < 1) {
      return InvalidArgument("must be a positive whole number, not \"", text, "\"");
    }
  } else if (key == "precision" || key == "device" || key == "max_queue") {
    ServerConfig parsed;
    TESSERA_RETURN_IF_ERROR(Apply(*FindSetting(key), value, parsed));
    if (key == "precision") model.precision = parsed.precision;
    if (key == "device") model.device = parsed.device;
    if (key == "max_queue") model.max_queue = parsed.max_queue;
  } else {
    return UnknownKey(key, {"name", "source", "default", "precision", "device", "max_context",
                            "max_queue", "labels", "languages"});
  }
  return absl::OkStatus();
}

// A null counts as missing. Errors start with their key.
absl::Status ForEachKey(const Json& object,
                        absl::FunctionRef<absl::Status(const std::string&, const Json&)> read) {
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) TESSERA_RETURN_IF_ERROR(WithContext(read(AsKey(key), value), key));
  }
  return absl::OkStatus();
}

absl::StatusOr<ModelConfig> ReadModel(const Json& value, const fs::path& base) {
  if (value.is_string()) return ParseModel(value.get_ref<const std::string&>(), base);
  if (!value.is_object()) return InvalidArgument("must be an object or \"[NAME=]SOURCE\"");
  ModelConfig model;
  TESSERA_RETURN_IF_ERROR(ForEachKey(value, [&](const std::string& key, const Json& member) {
    return ReadModelKey(key, member, base, model);
  }));
  if (model.source.empty()) return InvalidArgument("\"source\" is missing");
  model.source = SourceFrom(base, model.source);
  if (model.name.empty()) model.name = DefaultModelName(model.source);
  return model;
}

absl::Status ReadModels(const Json& value, const fs::path& base, ServerConfig& config) {
  const Json list = value.is_array() ? value : Json::array({value});
  if (list.empty()) return InvalidArgument("is empty; leave it out to serve the default models");
  for (size_t i = 0; i < list.size(); ++i) {
    absl::StatusOr<ModelConfig> model = ReadModel(list[i], base);
    if (!model.ok()) return WithContext(model.status(), Cat("item ", i));
    config.models.push_back(*std::move(model));
  }
  return absl::OkStatus();
}

absl::Status ReadKey(const std::string& key, const Json& value, const fs::path& base,
                     ServerConfig& config) {
  if (key == "models" || key == "model") return ReadModels(value, base, config);
  if (const Setting* setting = FindSetting(key)) {
    TESSERA_RETURN_IF_ERROR(Apply(*setting, value, config));
    if (key == "cache_dir") {
      config.hub.cache_dir = base / config.hub.cache_dir;
      config.weight_cache_dir = base / config.weight_cache_dir;
    }
    return absl::OkStatus();
  }
  std::vector<std::string> known = {"models"};
  for (const Setting& setting : Settings()) known.push_back(AsKey(setting.name));
  return UnknownKey(key, known);
}

}  // namespace

absl::StatusOr<ServerConfig> ReadConfigFile(const fs::path& file) {
  TESSERA_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(file));
  const absl::StatusOr<std::string> text = DecodeText(bytes);
  if (!text.ok()) return WithContext(text.status(), file.string());
  TESSERA_ASSIGN_OR_RETURN(const Config document, Config::Parse(*text, file.string()));
  ServerConfig config;
  const absl::Status status =
      ForEachKey(document.json(), [&](const std::string& key, const Json& value) {
        return ReadKey(key, value, file.parent_path(), config);
      });
  if (!status.ok()) return WithContext(status, file.string());
  return config;
}

}  // namespace tessera
