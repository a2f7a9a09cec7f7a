#pragma once

#include <memory>
#include <string>

#include "server/rpc/call.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace tessera {

// Serves tessera.v1.Inference, health and reflection.
class GrpcServer {
 public:
  // `address` is HOST:PORT, where port 0 picks a free one; an empty address opens no port. Health
  // starts as NOT_SERVING. The gate and the metrics must outlive the result.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const std::string& address, Gate& gate,
                                                           Metrics& metrics,
                                                           absl::Duration stall_timeout);
  // Cancels the calls that remain, and waits for them.
  ~GrpcServer();
  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;

  int port() const;
  std::shared_ptr<grpc::Channel> InProcessChannel() const;
  void SetServing(bool serving);

 private:
  struct State;
  explicit GrpcServer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tessera
