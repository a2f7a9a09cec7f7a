#include "server/metrics/metrics_port.h"

#include <string_view>

#include "civetweb.h"

namespace tessera {
namespace {

constexpr char kPlainText[] = "text/plain; charset=utf-8";
constexpr char kPrometheusText[] = "text/plain; version=0.0.4; charset=utf-8";

int Reply(mg_connection* connection, int code, std::string_view body,
          const char* type = kPlainText) {
  const bool head = std::string_view(mg_get_request_info(connection)->request_method) == "HEAD";
  const std::string reply =
      Cat("HTTP/1.1 ", code, " ", mg_get_response_code_text(connection, code),
          "\r\nContent-Type: ", type, "\r\nContent-Length: ", body.size(),
          "\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n", head ? std::string_view() : body);
  mg_write(connection, reply.data(), reply.size());
  return code;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsPort>> MetricsPort::Open(const std::string& address,
                                                               const Metrics& metrics) {
  std::unique_ptr<MetricsPort> port(new MetricsPort(metrics));
  mg_callbacks callbacks = {};
  callbacks.begin_request = Answer;
  // A connection holds a thread, so a silent one is dropped soon.
  const char* options[] = {"listening_ports",    address.c_str(), "num_threads", "16",
                           "request_timeout_ms", "2000",          nullptr};
  port->context_ = mg_start(&callbacks, port.get(), options);
  if (port->context_ == nullptr) {
    return absl::UnavailableError(
        Cat("cannot listen on ", address,
            " for metrics: the port is in use, or the address is not this machine's; "
            "see --metrics-port and --host"));
  }
  return port;
}

MetricsPort::~MetricsPort() { mg_stop(context_); }

int MetricsPort::port() const {
  mg_server_port listening = {};
  mg_get_server_ports(context_, 1, &listening);
  return listening.port;
}

int MetricsPort::Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& self = *static_cast<const MetricsPort*>(request.user_data);
  const std::string_view method = request.request_method;
  const std::string_view path = request.local_uri != nullptr ? request.local_uri : "";
  if (method != "GET" && method != "HEAD") return Reply(connection, 405, "use GET\n");
  if (path == "/metrics") return Reply(connection, 200, self.metrics_.Text(), kPrometheusText);
  if (path == "/livez") return Reply(connection, 200, "ok\n");
  if (path == "/readyz") {
    return self.ready_ ? Reply(connection, 200, "ok\n")
                       : Reply(connection, 503, "loading or draining\n");
  }
  return Reply(connection, 404, "try /metrics, /livez or /readyz\n");
}

}  // namespace tessera
