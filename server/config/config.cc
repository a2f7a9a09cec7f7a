#include "server/config/config.h"

#include <algorithm>
#include <limits>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "server/config/text_file.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

absl::Status MustBe(std::string_view expected, std::string_view value) {
  return InvalidArgument("must be ", expected, ", not \"", value, "\"");
}

template <int ServerConfig::* kMember, int kLowest, int kHighest>
absl::Status SetInt(std::string_view value, ServerConfig& config) {
  int& number = config.*kMember;
  if (absl::SimpleAtoi(AbslView(value), &number) && number >= kLowest && number <= kHighest) {
    return absl::OkStatus();
  }
  return MustBe(Cat("a whole number from ", kLowest, " to ", kHighest), value);
}

template <absl::Duration ServerConfig::* kMember>
absl::Status SetDuration(std::string_view value, ServerConfig& config) {
  TESSERA_ASSIGN_OR_RETURN(config.*kMember, ParseSeconds(value));
  return absl::OkStatus();
}

absl::Status SetDevice(std::string_view value, ServerConfig& config) {
  unsigned index = 0;
  const bool numbered =
      value.starts_with("cuda:") && absl::SimpleAtoi(AbslView(value.substr(5)), &index);
  if (value != "auto" && value != "cpu" && value != "cuda" && !numbered) {
    return MustBe("auto, cpu, cuda or cuda:N", value);
  }
  config.device = value;
  return absl::OkStatus();
}

absl::Status SetPrecision(std::string_view value, ServerConfig& config) {
  for (const Precision precision : {Precision::kInt8, Precision::kFloat32}) {
    if (value != PrecisionName(precision)) continue;
    config.precision = precision;
    return absl::OkStatus();
  }
  return MustBe("int8 or float32", value);
}

template <auto kMember>
absl::Status SetBytes(std::string_view value, ServerConfig& config) {
  absl::string_view digits = AbslView(value);
  int shift = 0;
  for (const auto& [unit, bits] : {std::pair{"KiB", 10}, {"MiB", 20}, {"GiB", 30}}) {
    if (shift == 0 && absl::ConsumeSuffix(&digits, unit)) shift = bits;
  }
  size_t count = 0;
  if (!absl::SimpleAtoi(digits, &count) || count > std::numeric_limits<size_t>::max() >> shift) {
    return MustBe("a whole number of bytes, KiB, MiB or GiB", value);
  }
  config.*kMember = count << shift;
  return absl::OkStatus();
}

absl::Status SetCacheDir(std::string_view value, ServerConfig& config) {
  if (value.empty()) return MustBe("a folder", value);
  config.hub.cache_dir = value;
  config.weight_cache_dir = config.hub.cache_dir / "packed-weights";
  return absl::OkStatus();
}

absl::Status SetHost(std::string_view value, ServerConfig& config) {
  if (value.starts_with('[') && value.ends_with(']')) value = value.substr(1, value.size() - 2);
  if (value.empty() || value.find_first_of(" ,/") != std::string_view::npos ||
      std::ranges::count(value, ':') == 1) {
    return MustBe("one address or host name, without a port", value);
  }
  config.host = value;
  return absl::OkStatus();
}

absl::Status CheckUnusedPort(std::string_view value, ServerConfig& /*config*/) {
  ServerConfig unused;
  return SetInt<&ServerConfig::grpc_port, 0, 65535>(value, unused);
}

constexpr Setting kSettings[] = {
    {"device", "DEVICE", "auto (a GPU if there is one), cpu, cuda or cuda:N", SetDevice},
    {"precision", "TYPE", "int8 (the default) or float32", SetPrecision},
    {"threads", "N", "CPU threads for the models; by default, all that the process may use",
     SetInt<&ServerConfig::threads, 0, 1024>},
    {"kv-cache-bytes", "N",
     "Size of each device's KV pool, such as 512MiB; by default, half of what the weights leave",
     SetBytes<&ServerConfig::kv_cache_bytes>},
    {"prefix-cache-bytes", "N",
     "How much of the pool may keep past prompts (a sixteenth, at least 256MiB); 0 turns it off",
     SetBytes<&ServerConfig::prefix_cache_bytes>},
    {"max-draft-tokens", "N", "Tokens that may be guessed ahead in a step (8); 0 turns it off",
     SetInt<&ServerConfig::max_draft_tokens, 0, 64>},
    {"cache-dir", "DIR", "Where downloads and packed weights go; by default, below ~/.cache",
     SetCacheDir},
    {"weight-cache-bytes", "N", "The most that packed weights take on disk (10GiB); 0 caches none",
     SetBytes<&ServerConfig::weight_cache_bytes>},
    {"max-queue", "N", "Calls that may wait for each model (1024)",
     SetInt<&ServerConfig::max_queue, 1, 1'000'000>},
    {"host", "HOST", "Address to listen on (127.0.0.1); 0.0.0.0 is every interface", SetHost},
    {"grpc-port", "PORT", "Port of the gRPC service (8001); 0 picks a free one",
     SetInt<&ServerConfig::grpc_port, 0, 65535>},
    {"metrics-port", "PORT", "Port of /metrics, /livez and /readyz (8002); 0 picks a free one",
     SetInt<&ServerConfig::metrics_port, 0, 65535>},
    {"http-port", "PORT", "Reserved and unused: nothing listens on it", CheckUnusedPort},
    {"drain-delay", "SECONDS", "How long calls are still accepted after SIGTERM (0)",
     SetDuration<&ServerConfig::drain_delay>},
    {"drain-timeout", "SECONDS", "How long accepted calls then have to finish (25)",
     SetDuration<&ServerConfig::drain_timeout>},
    {"stall-timeout", "SECONDS", "Cancel a stream whose reader takes nothing for this long (30)",
     SetDuration<&ServerConfig::stall_timeout>},
};

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return is_directory(path, ignored);
}

absl::Status CheckNames(const std::vector<ModelConfig>& models) {
  std::set<std::string_view> names;
  for (const ModelConfig& model : models) {
    if (model.name.empty() || !IsUtf8(model.name) ||
        std::ranges::any_of(model.name, absl::ascii_iscntrl) ||
        model.name != absl::StripAsciiWhitespace(model.name)) {
      return InvalidArgument(
          "a model's name must be printable text with no space at either end, not \"", model.name,
          "\"; set it as in NAME=SOURCE");
    }
    if (!names.insert(model.name).second) {
      return InvalidArgument("two models are named \"", model.name,
                             "\"; give each its own name, as in NAME=SOURCE");
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::span<const Setting> Settings() { return kSettings; }

absl::StatusOr<ServerConfig> MakeServerConfig(const ServerFlags& flags) {
  ServerConfig config;
  if (!flags.config_file.empty()) {
    TESSERA_ASSIGN_OR_RETURN(config, ReadConfigFile(flags.config_file));
  }
  if (!flags.models.empty()) config.models.clear();
  for (const std::string& model : flags.models) {
    TESSERA_ASSIGN_OR_RETURN(config.models.emplace_back(), ParseModel(model, {}));
  }
  for (const auto& [setting, value] : flags.settings) {
    TESSERA_RETURN_IF_ERROR(WithContext(setting->apply(value, config), Cat("--", setting->name)));
    for (ModelConfig& model : config.models) {
      if (setting->name == "device") model.device.reset();
      if (setting->name == "precision") model.precision.reset();
      if (setting->name == "max-queue") model.max_queue.reset();
    }
  }
  TESSERA_RETURN_IF_ERROR(CheckNames(config.models));
  return config;
}

absl::StatusOr<ModelConfig> ParseModel(std::string_view text, const fs::path& base) {
  ModelConfig model;
  std::string_view source = text;
  // Training runs are often kept in folders such as "lr=0.01".
  const size_t equals = IsFolder(base / text) ? std::string_view::npos : text.find('=');
  if (equals != std::string_view::npos) {
    model.name = text.substr(0, equals);
    source = text.substr(equals + 1);
  }
  if (source.empty() || equals == 0) {
    return InvalidArgument("a model must be SOURCE or NAME=SOURCE, not \"", text, "\"");
  }
  model.source = SourceFrom(base, source);
  if (model.name.empty()) model.name = DefaultModelName(model.source);
  return model;
}

std::string SourceFrom(const fs::path& base, std::string_view source) {
  const std::string_view name = source.substr(0, source.find('@'));
  const bool names_hub_model = std::ranges::count(name, '/') == 1 && !name.starts_with('.');
  return names_hub_model && !IsFolder(base / source) ? std::string(source)
                                                     : (base / source).string();
}

absl::StatusOr<absl::Duration> ParseSeconds(std::string_view text) {
  double seconds = 0;
  absl::Duration duration;
  if (absl::SimpleAtod(AbslView(text), &seconds)) {
    if (seconds >= 0) return absl::Seconds(seconds);
  } else if (absl::ParseDuration(AbslView(text), &duration) && duration >= absl::ZeroDuration()) {
    return duration;
  }
  return MustBe("a number of seconds, or a time such as 500ms or 2m", text);
}

std::string_view PrecisionName(Precision precision) {
  return precision == Precision::kInt8 ? "int8" : "float32";
}

}  // namespace tessera
