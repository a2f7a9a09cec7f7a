#include "server/metrics/metrics_port.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "boost/asio/ip/tcp.hpp"
#include "boost/asio/steady_timer.hpp"
#include "boost/beast/core/flat_buffer.hpp"
#include "boost/beast/core/tcp_stream.hpp"
#include "boost/beast/http/empty_body.hpp"
#include "boost/beast/http/read.hpp"
#include "boost/beast/http/string_body.hpp"
#include "boost/beast/http/write.hpp"

namespace tessera {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using Error = boost::system::error_code;

constexpr std::chrono::seconds kExchangeTimeout(10);
constexpr std::chrono::milliseconds kPauseAfterFailedAccept(100);

// A connection carries one.
struct Exchange {
  explicit Exchange(Tcp::socket socket) : stream(std::move(socket)) {}

  boost::beast::tcp_stream stream;
  boost::beast::flat_buffer buffer;
  http::request<http::empty_body> request;
  http::response<http::string_body> response;
};

}  // namespace

class MetricsPort::Listener {
 public:
  explicit Listener(const Metrics& metrics) : metrics_(metrics) {}
  ~Listener() { context_.stop(); }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  Error Start(const std::string& host, int port) {
    try {
      const auto addresses =
          Tcp::resolver(context_).resolve(host, Cat(port), Tcp::resolver::passive);
      acceptor_ = Tcp::acceptor(context_, addresses.begin()->endpoint());
      port_ = acceptor_.local_endpoint().port();
    } catch (const boost::system::system_error& error) {
      return error.code();
    }
    Accept();
    thread_ = std::jthread([this] { context_.run(); });
    return {};
  }

  int port() const { return port_; }
  void SetReady(bool ready) { ready_ = ready; }

 private:
  void Accept() {
    acceptor_.async_accept([this](Error error, Tcp::socket socket) {
      if (error) {  // Out of descriptors, most likely: trying again at once would spin.
        pause_.expires_after(kPauseAfterFailedAccept);
        pause_.async_wait([this](Error /*error*/) { Accept(); });
        return;
      }
      Serve(std::make_shared<Exchange>(std::move(socket)));
      Accept();
    });
  }

  void Serve(const std::shared_ptr<Exchange>& exchange) {
    exchange->stream.expires_after(kExchangeTimeout);
    http::async_read(exchange->stream, exchange->buffer, exchange->request,
                     [this, exchange](Error error, size_t /*bytes*/) {
                       if (error) return;
                       exchange->response = Answer(exchange->request);
                       http::async_write(exchange->stream, exchange->response,
                                         [exchange](Error /*error*/, size_t /*bytes*/) {});
                     });
  }

  http::response<http::string_body> Answer(const http::request<http::empty_body>& request) const {
    const auto reply = [&](http::status status, std::string body,
                           const char* type = "text/plain; charset=utf-8") {
      http::response<http::string_body> response(status, request.version(), std::move(body));
      response.set(http::field::content_type, type);
      response.set(http::field::allow, "GET, HEAD");
      response.keep_alive(false);
      response.prepare_payload();
      if (request.method() == http::verb::head) response.body().clear();
      return response;
    };
    if (request.method() != http::verb::get && request.method() != http::verb::head) {
      return reply(http::status::method_not_allowed, "use GET\n");
    }
    const auto path = request.target().substr(0, request.target().find('?'));
    if (path == "/metrics") {
      return reply(http::status::ok, metrics_.Text(), "text/plain; version=0.0.4; charset=utf-8");
    }
    if (path == "/livez" || (path == "/readyz" && ready_)) return reply(http::status::ok, "ok\n");
    if (path == "/readyz") return reply(http::status::service_unavailable, "loading or draining\n");
    return reply(http::status::not_found, "try /metrics, /livez or /readyz\n");
  }

  const Metrics& metrics_;
  std::atomic<bool> ready_ = false;
  int port_ = 0;
  asio::io_context context_{1};
  Tcp::acceptor acceptor_{context_};
  asio::steady_timer pause_{context_};
  std::jthread thread_;
};

MetricsPort::MetricsPort(const Metrics& metrics) : listener_(std::make_unique<Listener>(metrics)) {}
MetricsPort::~MetricsPort() = default;

absl::StatusOr<std::unique_ptr<MetricsPort>> MetricsPort::Open(const std::string& host, int port,
                                                               const Metrics& metrics) {
  std::unique_ptr<MetricsPort> opened(new MetricsPort(metrics));
  if (const Error error = opened->listener_->Start(host, port)) {
    return absl::UnavailableError(Cat("cannot listen on port ", port, " of ", host,
                                      " for metrics: ", error.message(),
                                      "; see --metrics-port and --host"));
  }
  return opened;
}

int MetricsPort::port() const { return listener_->port(); }
void MetricsPort::SetReady(bool ready) { listener_->SetReady(ready); }

}  // namespace tessera
