#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "cli/commands.h"
#include "cli/io/console.h"
#include "engine/base/log.h"
#include "server/registry/model_choice.h"
#include "server/server.h"

namespace tessera {
namespace {

enum class Phase : uint8_t { kLoading, kServing, kDraining };

std::atomic<Phase> phase = Phase::kLoading;
sem_t stop_requested;

void OnStopSignal(int signal) {
  const Phase was = phase.exchange(Phase::kDraining);
  // No call has been accepted yet, and an interrupted download resumes.
  if (was == Phase::kLoading) _exit(0);
  if (was == Phase::kServing) sem_post(&stop_requested);
  if (was == Phase::kDraining && signal == SIGINT) _exit(128 + SIGINT);
}

std::string ExampleArguments(const v1::ModelInfo& model) {
  if (model.input() == "image") return "photo.jpg";
  if (model.tasks(0) == "classify") return "--text 'A warm and funny film.'";
  if (model.tasks(0) == "generate") return "--max-tokens 40 'The three primary colours are'";
  if (model.languages().size() <= 1) return "'The house is wonderful.'";
  return Cat("--from ", ShellWord(model.languages(0).source()), " --to ",
             ShellWord(model.languages(0).target()), " 'The house is wonderful.'");
}

absl::Status SuggestCalls(const Server& server, const std::string& program) {
  TESSERA_ASSIGN_OR_RETURN(const v1::ListModelsResponse response,
                           Client(server.InProcessChannel()).ListModels());
  Log("Try:");
  for (const v1::ModelInfo& model : response.models()) {
    Log(Cat("  ", ShellWord(program), " ", model.tasks(0), " --server ",
            ShellWord(server.grpc_address()),
            model.is_default() ? "" : Cat(" --model ", ShellWord(model.name())), " ",
            ExampleArguments(model)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Serve(ServerConfig config, const std::string& program) {
  sem_init(&stop_requested, 0, 0);
  std::signal(SIGTERM, OnStopSignal);
  std::signal(SIGINT, OnStopSignal);
  std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads any more must not end the server.

  if (config.models.empty()) config.models = DefaultModels();
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Listen(std::move(config)));
  Log(Cat("gRPC on ", server->grpc_address(), ", metrics on http://", server->metrics_address(),
          "/metrics"));
  TESSERA_RETURN_IF_ERROR(server->Load(Log));
  phase = Phase::kServing;
  server->Open();
  Log("Ready.");
  TESSERA_RETURN_IF_ERROR(SuggestCalls(*server, program));

  while (sem_wait(&stop_requested) != 0) continue;  // A signal interrupts the wait.
  Log("Draining. Press Ctrl-C to stop at once.");
  if (const int unfinished = server->Drain(); unfinished > 0) {
    Log(Cat("The drain timeout has passed; unfinished calls: ", unfinished));
  }
  // Closed connections give the calls that are on their way UNAVAILABLE, which clients retry.
  // gRPC's own shutdown would give them CANCELLED.
  _exit(0);
}

}  // namespace tessera
