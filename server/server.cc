#include "server/server.h"

#include "absl/time/clock.h"
#include "server/metrics/metrics_port.h"
#include "server/rpc/grpc_server.h"

namespace tessera {
namespace {

// For the last statuses to reach their sockets, and again for them to reach their clients.
constexpr absl::Duration kLinger = absl::Milliseconds(250);

std::string Address(const std::string& host, int port) {
  const bool ipv6 = host.find(':') != std::string::npos;
  return ipv6 ? Cat("[", host, "]:", port) : Cat(host, ":", port);
}

}  // namespace

// Each member uses only those above it.
struct Server::State {
  ServerConfig config;
  Metrics metrics;
  std::unique_ptr<Registry> registry;
  Gate gate;
  std::unique_ptr<MetricsPort> metrics_port;
  std::unique_ptr<GrpcServer> grpc;
};

Server::Server(ServerConfig config) : state_(std::make_unique<State>()) {
  state_->config = std::move(config);
}

absl::StatusOr<std::unique_ptr<Server>> Server::Listen(ServerConfig config) {
  std::unique_ptr<Server> server(new Server(std::move(config)));
  State& state = *server->state_;
  TESSERA_RETURN_IF_ERROR(server->StartGrpc(Address(state.config.host, state.config.grpc_port)));
  TESSERA_ASSIGN_OR_RETURN(
      state.metrics_port,
      MetricsPort::Open(state.config.host, state.config.metrics_port, state.metrics));
  return server;
}

absl::StatusOr<std::unique_ptr<Server>> Server::InProcess(ServerConfig config) {
  std::unique_ptr<Server> server(new Server(std::move(config)));
  TESSERA_RETURN_IF_ERROR(server->StartGrpc(""));
  return server;
}

Server::~Server() {
  state_->gate.CloseAndWait(absl::ZeroDuration());
  if (state_->registry != nullptr) state_->registry->Shutdown();
}

absl::Status Server::StartGrpc(const std::string& address) {
  TESSERA_ASSIGN_OR_RETURN(state_->grpc, GrpcServer::Start(address, state_->gate, state_->metrics,
                                                           state_->config.stall_timeout));
  return absl::OkStatus();
}

absl::Status Server::Load(absl::FunctionRef<void(std::string_view)> report) {
  TESSERA_ASSIGN_OR_RETURN(state_->registry,
                           Registry::Load(state_->config, state_->metrics, report));
  return absl::OkStatus();
}

void Server::Open() {
  state_->gate.Open(*state_->registry);
  SetReady(true);
}

int Server::Drain() {
  SetReady(false);
  absl::SleepFor(state_->config.drain_delay);
  const int unfinished = state_->gate.CloseAndWait(state_->config.drain_timeout);
  state_->registry->Shutdown();
  state_->gate.CloseAndWait(kLinger);
  absl::SleepFor(kLinger);
  return unfinished;
}

void Server::SetReady(bool ready) {
  state_->grpc->SetServing(ready);
  if (state_->metrics_port != nullptr) state_->metrics_port->SetReady(ready);
}

std::string Server::grpc_address() const {
  return Address(state_->config.host, state_->grpc->port());
}

std::string Server::metrics_address() const {
  return Address(state_->config.host, state_->metrics_port->port());
}

std::shared_ptr<grpc::Channel> Server::InProcessChannel() const {
  return state_->grpc->InProcessChannel();
}

}  // namespace tessera
