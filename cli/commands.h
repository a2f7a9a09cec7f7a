// The commands behind `tessera`, once their flags are parsed.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/io/inputs.h"
#include "client/client.h"
#include "engine/tasks/served_model.h"
#include "server/config/config.h"

namespace tessera {

// `program` is the path by which the binary was run, for the calls that it suggests. Returns only
// if the server cannot start.
absl::Status Serve(ServerConfig config, const std::string& program);

struct Connection {
  std::string server;  // HOST:PORT. Empty serves the models in this process.
  ClientOptions options;
};

// The flags that all five task commands take.
struct TaskFlags {
  std::vector<Argument> arguments;
  Connection connection;
  std::string model;  // A NAME on a server, or else a SOURCE.
  bool lines = false;
  bool json = false;
  std::string output;
  bool draw = false;
  int concurrency = 0;
};

// In each of these, `request` holds the options, and `config` is for a server in this process.
absl::Status Translate(const TaskFlags& flags, const ServerConfig& config,
                       const v1::TranslateRequest& request);

struct ChatFlags {
  bool chat = false;  // Implied by the others.
  std::optional<std::string> system;
  std::string messages_file;
  std::vector<std::string> messages;  // "ROLE=TEXT"
};
absl::Status Generate(TaskFlags flags, const ServerConfig& config, v1::GenerateRequest request,
                      const ChatFlags& chat);

absl::Status Classify(const TaskFlags& flags, const ServerConfig& config,
                      const v1::ClassifyRequest& request,
                      const std::optional<std::string>& text_pair);
absl::Status Detect(const TaskFlags& flags, const ServerConfig& config,
                    const v1::DetectRequest& request);
absl::Status Segment(const TaskFlags& flags, const ServerConfig& config,
                     const v1::SegmentRequest& request);

absl::Status ListModels(const Connection& connection, bool json);

// With no source, the default models.
absl::Status Pull(const std::vector<std::string>& sources, const ServerConfig& config);
absl::Status Inspect(const std::string& source, const ServerConfig& config, bool passes);
absl::Status Quantize(const std::string& source, const std::string& folder,
                      const ServerConfig& config);
absl::Status RunSelfTest(const ServerConfig& config);

struct CompareFlags {
  std::string source;
  std::string quantized;  // The SOURCE of the int8 side, if it is another.
  std::vector<std::string> inputs;
  int window = 512;
  int max_tokens = 0;  // 0 reads all.
  bool json = false;
};
absl::Status Compare(const CompareFlags& flags, const ServerConfig& config);

}  // namespace tessera
