#include "cli/task_runner.h"

#include <algorithm>
#include <map>

#include "cli/io/console.h"
#include "cli/io/ordered_run.h"
#include "cli/io/records.h"
#include "engine/base/log.h"
#include "google/protobuf/util/json_util.h"
#include "server/registry/model_choice.h"

namespace tessera {
namespace {

// What a saved result depends on, besides its input.
std::string SettingsOf(const TaskFlags& flags, const absl::StatusOr<Session>& session,
                       std::string_view task, const std::string& options) {
  std::string models = flags.model;
  if (session.ok()) {
    for (const v1::ModelInfo& model : session->models().models()) {
      if (flags.model.empty() && (!model.is_default() || model.tasks(0) != task)) continue;
      models += Cat("(", model.name(), "@", model.revision(), " ", model.precision(), ")");
    }
  }
  return Cat("{\"model\":", JsonString(models), ",\"options\":", options, "}");
}

}  // namespace

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_primitive_fields = true;
  std::string json;
  TESSERA_CHECK(google::protobuf::util::MessageToJsonString(message, &json, options).ok());
  return json;
}

absl::Status FromJson(const std::string& json, google::protobuf::Message& message) {
  const auto status = google::protobuf::util::JsonStringToMessage(json, &message);
  return status.ok() ? absl::OkStatus() : InvalidArgument(std::string(status.message()));
}

Session::Session(std::unique_ptr<Server> server, Client client, std::string model)
    : server_(std::move(server)), client_(std::move(client)), model_(std::move(model)) {}

absl::StatusOr<Session> Session::Open(const TaskFlags& flags, ServerConfig config,
                                      std::span<const Task> tasks) {
  const auto& [address, options] = flags.connection;
  std::unique_ptr<Server> server;
  std::string model = flags.model;
  if (address.empty()) {
    if (model.empty()) {
      for (const Task task : tasks) config.models.push_back(DefaultModel(task));
    } else {
      TESSERA_ASSIGN_OR_RETURN(config.models.emplace_back(), ParseModel(model, {}));
      model = config.models.back().name;
    }
    TESSERA_ASSIGN_OR_RETURN(server, Server::InProcess(std::move(config)));
    TESSERA_RETURN_IF_ERROR(server->Load([](std::string_view /*news*/) {}));
    server->Open();
  }
  Client client = server ? Client(server->InProcessChannel(), options) : Client(address, options);
  Session session(std::move(server), std::move(client), model);

  // A server that is down or lacks the model is reported once, rather than once per input.
  v1::ListModelsRequest request;
  request.set_model(model);
  absl::StatusOr<v1::ListModelsResponse> models = session.client_.ListModels(request);
  if (!models.ok()) return WithContext(models.status(), address.empty() ? "in process" : address);
  session.models_ = *std::move(models);
  return session;
}

absl::Status RunInputs(const TaskFlags& flags, const ServerConfig& config,
                       std::span<const Input> inputs, std::span<const Task> tasks,
                       const std::string& options, Answer answer) {
  if (inputs.empty()) Log("tessera: the input has no lines");
  // A mistyped path should not have to wait for a download.
  const bool any_good = std::ranges::any_of(inputs, &absl::Status::ok, &Input::status);
  const absl::StatusOr<Session> session =
      any_good ? Session::Open(flags, config, tasks) : absl::CancelledError();
  if (any_good && !session.ok()) {
    for (const Input& input : inputs) {
      if (flags.json) Print(ErrorRecord(input, session.status()) + "\n");
    }
    return session.status();
  }
  std::optional<OutputFolder> output;
  if (!flags.output.empty()) {
    const std::string_view task = tasks.empty() ? "" : TaskName(tasks.front());
    TESSERA_ASSIGN_OR_RETURN(output, OutputFolder::Open(flags.output, inputs,
                                                        SettingsOf(flags, session, task, options)));
  }

  std::map<std::string_view, int> last_lines;
  for (const Input& input : inputs) last_lines[input.file] = input.line;

  Progress progress(inputs.size());
  size_t failures = 0;
  const auto produce = [&](size_t index) -> absl::StatusOr<Outcome> {
    const Input& input = inputs[index];
    TESSERA_RETURN_IF_ERROR(input.status);
    return answer(*session, input, output ? output->FindResponse(input) : std::nullopt);
  };
  const auto consume = [&](size_t index, absl::StatusOr<Outcome> outcome) {
    const Input& input = inputs[index];
    if (output) {
      const absl::StatusOr<Saved> result =
          outcome.ok() ? absl::StatusOr<Saved>(outcome->saved) : outcome.status();
      const absl::Status saved = output->Save(input, result, input.line == last_lines[input.file]);
      if (!saved.ok()) outcome = saved;
    }
    progress.Hide();
    if (!outcome.ok()) {
      ++failures;
      Log(Cat("tessera: ", input.Where(), ": ", outcome.status().message()));
      // A blank line keeps the output in step with the lines of the input.
      if (flags.json || flags.lines)
        Print(flags.json ? ErrorRecord(input, outcome.status()) + "\n" : "\n");
    } else if (flags.json) {
      Print(Record(InputFields(input), outcome->saved.response) + "\n");
    } else {
      Print(outcome->readable);
      if (!outcome->warning.empty()) Log(Cat("tessera: ", input.Where(), ": ", outcome->warning));
    }
    progress.Show(index + 1);
  };
  RunInOrder<absl::StatusOr<Outcome>>(inputs.size(), flags.concurrency, produce, consume);
  if (failures == 0) return absl::OkStatus();
  // With one input, its own error has said it all.
  return absl::UnknownError(
      inputs.size() == 1 ? "" : Cat(failures, " of ", inputs.size(), " inputs failed"));
}

}  // namespace tessera
