#pragma once

#include <memory>
#include <thread>

#include "absl/synchronization/notification.h"
#include "grpcpp/channel.h"

namespace tessera {

// Each thread behind gRPC's callback API sleeps for 100 ms once it has had no event for a second,
// so one call in eleven to a quiet server would wait for them. No option changes that. This keeps a
// thread awake with a call of its own, which touches no model and no metric.
class Heartbeat {
 public:
  explicit Heartbeat(const std::shared_ptr<grpc::Channel>& channel);
  ~Heartbeat();
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;

 private:
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace tessera
