// What the task commands share: reaching a model, running the inputs and writing the results.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/commands.h"
#include "cli/io/output_folder.h"
#include "server/server.h"

namespace tessera {

// On one line, with the field names of the .proto file, and zeros spelled out.
std::string ToJson(const google::protobuf::Message& message);
absl::Status FromJson(const std::string& json, google::protobuf::Message& message);

// A client of the server that --server names, or of one in this process.
class Session {
 public:
  // In process, loads --model, or else the default models of `tasks`.
  static absl::StatusOr<Session> Open(const TaskFlags& flags, ServerConfig config,
                                      std::span<const Task> tasks);

  const Client& client() const { return client_; }
  // For the `model` of requests.
  const std::string& model() const { return model_; }
  // The models that a request may reach.
  const v1::ListModelsResponse& models() const { return models_; }

 private:
  Session(std::unique_ptr<Server> server, Client client, std::string model);

  std::unique_ptr<Server> server_;
  Client client_;
  std::string model_;
  v1::ListModelsResponse models_;
};

// One input's result, in every form that it may be wanted in.
struct Outcome {
  Saved saved;
  std::string readable;  // Whole lines.
  std::string warning;   // What a reader of `readable` would otherwise miss.
};

template <typename Response>
struct TaskCommand {
  std::vector<Task> tasks;  // Those whose default models are needed.
  std::string options;      // JSON. With the model, it decides whether a saved result still holds.
  // Both are called from many threads.
  std::function<absl::StatusOr<Response>(const Session&, const Input&)> call;
  std::function<absl::Status(const Input&, const Response&, Outcome&)> present;
};

// Gives an input's outcome, from the response that an earlier run saved if that is usable.
using Answer = absl::FunctionRef<absl::StatusOr<Outcome>(const Session&, const Input&,
                                                         const std::optional<std::string>& saved)>;

// Prints each result in order, and fails at the end if any input has failed.
absl::Status RunInputs(const TaskFlags& flags, const ServerConfig& config,
                       std::span<const Input> inputs, std::span<const Task> tasks,
                       const std::string& options, Answer answer);

template <typename Response>
absl::Status RunTask(const TaskFlags& flags, const ServerConfig& config,
                     std::span<const Input> inputs, const TaskCommand<Response>& command) {
  const auto answer = [&](const Session& session, const Input& input,
                          const std::optional<std::string>& saved) -> absl::StatusOr<Outcome> {
    Response response;
    if (!saved || !FromJson(*saved, response).ok()) {
      TESSERA_ASSIGN_OR_RETURN(response, command.call(session, input));
    }
    Outcome outcome{.saved = {.response = ToJson(response)}};
    TESSERA_RETURN_IF_ERROR(command.present(input, response, outcome));
    return outcome;
  };
  return RunInputs(flags, config, inputs, command.tasks, command.options, answer);
}

}  // namespace tessera
