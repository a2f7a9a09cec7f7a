#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "engine/base/status.h"
#include "server/metrics/metrics.h"

struct mg_connection;
struct mg_context;

namespace tessera {

// Answers /metrics, /livez and /readyz over plain HTTP, on threads of its own, so that probes are
// answered however busy the models are.
class MetricsPort {
 public:
  // `address` is HOST:PORT, where port 0 picks a free one. `metrics` must outlive the result.
  static absl::StatusOr<std::unique_ptr<MetricsPort>> Open(const std::string& address,
                                                           const Metrics& metrics);
  ~MetricsPort();
  MetricsPort(const MetricsPort&) = delete;
  MetricsPort& operator=(const MetricsPort&) = delete;

  int port() const;
  void SetReady(bool ready) { ready_ = ready; }

 private:
  explicit MetricsPort(const Metrics& metrics) : metrics_(metrics) {}

  static int Answer(mg_connection* connection);

  const Metrics& metrics_;
  std::atomic<bool> ready_ = false;
  mg_context* context_ = nullptr;
};

}  // namespace tessera
