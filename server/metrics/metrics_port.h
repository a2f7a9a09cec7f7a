#pragma once

#include <memory>
#include <string>

#include "engine/base/status.h"
#include "server/metrics/metrics.h"

namespace tessera {

// Answers /metrics, /livez and /readyz over plain HTTP, on a thread of its own, so that probes are
// answered however busy the models are.
class MetricsPort {
 public:
  // Port 0 picks a free one. It starts as not ready. `metrics` must outlive the result.
  static absl::StatusOr<std::unique_ptr<MetricsPort>> Open(const std::string& host, int port,
                                                           const Metrics& metrics);
  ~MetricsPort();
  MetricsPort(const MetricsPort&) = delete;
  MetricsPort& operator=(const MetricsPort&) = delete;

  int port() const;
  void SetReady(bool ready);

 private:
  class Listener;
  explicit MetricsPort(const Metrics& metrics);

  std::unique_ptr<Listener> listener_;
};

}  // namespace tessera
