// A server's settings, from its flags and its config file.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "engine/base/status.h"
#include "engine/graph/quantization.h"
#include "engine/weights/hub.h"

namespace tessera {

struct ModelConfig {
  std::string name;
  std::string source;
  bool is_default = false;
  // False for a built-in default, which is left out if it cannot be fetched.
  bool required = true;
  // Unset, these three are the server's.
  std::optional<Precision> precision;
  std::optional<std::string> device;
  std::optional<int> max_queue;
  int max_context = 0;  // 0 is the checkpoint's own.
  std::vector<std::string> labels;
  std::vector<std::pair<std::string, std::string>> languages;  // Source, target.
};

struct ServerConfig {
  std::vector<ModelConfig> models;
  std::string device = "auto";
  Precision precision = Precision::kInt8;
  int threads = 0;
  size_t kv_cache_bytes = 0;
  std::optional<size_t> prefix_cache_bytes;
  int max_draft_tokens = 8;
  int max_queue = 1024;
  HubOptions hub = HubOptions::FromEnvironment();
  std::filesystem::path weight_cache_dir = DefaultWeightCacheFolder();
  size_t weight_cache_bytes = size_t{10} << 30U;
  std::string host = "127.0.0.1";
  int grpc_port = 8001;
  int metrics_port = 8002;
  absl::Duration drain_delay = absl::ZeroDuration();
  absl::Duration drain_timeout = absl::Seconds(25);
  absl::Duration stall_timeout = absl::Seconds(30);
};

// One flag of `serve`, which is also a key of the config file.
struct Setting {
  std::string_view name;  // Without the leading dashes.
  std::string_view value_name;
  std::string_view help;
  // The error says what the value must be.
  absl::Status (*apply)(std::string_view value, ServerConfig& config);
};

// All but `model` and `config`.
std::span<const Setting> Settings();

struct ServerFlags {
  std::string config_file;
  std::vector<std::string> models;                               // "[NAME=]SOURCE"
  std::vector<std::pair<const Setting*, std::string>> settings;  // With their values.
};

// Reads the config file, if there is one, and lets the flags win: `models` replace the file's, and
// a setting replaces the file's for every model.
absl::StatusOr<ServerConfig> MakeServerConfig(const ServerFlags& flags);

// Paths are relative to the file's folder.
absl::StatusOr<ServerConfig> ReadConfigFile(const std::filesystem::path& file);

// "[NAME=]SOURCE". A folder below `base` is found there.
absl::StatusOr<ModelConfig> ParseModel(std::string_view text, const std::filesystem::path& base);
// `source` as it reads from inside `base`: a folder's path, or a name on the hub.
std::string SourceFrom(const std::filesystem::path& base, std::string_view source);

// Seconds, or a number with its unit, such as "500ms".
absl::StatusOr<absl::Duration> ParseSeconds(std::string_view text);

std::string_view PrecisionName(Precision precision);

}  // namespace tessera
