#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "server/config/config.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace tessera {

// A whole server, in the order of its life: Listen, Load, Open, Drain. One thread drives it.
class Server {
 public:
  // Opens the ports, so that probes are answered while the models load. Calls get UNAVAILABLE.
  static absl::StatusOr<std::unique_ptr<Server>> Listen(ServerConfig config);
  // The same service with no open port, for InProcessChannel.
  static absl::StatusOr<std::unique_ptr<Server>> InProcess(ServerConfig config);
  // Calls that are still running end with UNAVAILABLE.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // `report` gets lines for the log.
  absl::Status Load(absl::FunctionRef<void(std::string_view)> report);
  // Starts to accept calls, and reports ready.
  void Open();
  // Fails readiness, accepts calls for the drain delay, then waits up to the drain timeout for
  // those accepted. Ends the rest with UNAVAILABLE, and returns how many they were.
  int Drain();

  // HOST:PORT, with the ports that were opened. Only after Listen.
  std::string grpc_address() const;
  std::string metrics_address() const;
  std::shared_ptr<grpc::Channel> InProcessChannel() const;

 private:
  struct State;
  explicit Server(ServerConfig config);

  absl::Status StartGrpc(const std::string& address);
  void SetReady(bool ready);

  std::unique_ptr<State> state_;
};

}  // namespace tessera
