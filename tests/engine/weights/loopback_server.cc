#include "tests/engine/weights/loopback_server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/base/status.h"

namespace tessera::testing {

LoopbackServer::LoopbackServer(Handler handler) : listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  TESSERA_CHECK(bind(listener_, generic, size) == 0 && listen(listener_, 16) == 0 &&
                getsockname(listener_, generic, &size) == 0);
  url_ = Cat("http://127.0.0.1:", ntohs(address.sin_port));
  thread_ = std::thread(&LoopbackServer::Serve, this, std::move(handler));
}

LoopbackServer::~LoopbackServer() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

void LoopbackServer::Serve(const Handler& handler) const {
  for (int peer = 0; (peer = accept(listener_, nullptr, nullptr)) >= 0; close(peer)) {
    std::string request;
    for (char c = 0; !request.ends_with("\r\n\r\n") && read(peer, &c, 1) == 1;) request += c;
    const std::string response = handler(request);
    send(peer, response.data(), response.size(), MSG_NOSIGNAL);
  }
}

std::string HttpResponse(int status, const std::string& body, const std::string& headers) {
  return Cat("HTTP/1.1 ", status, " \r\nConnection: close\r\nContent-Length: ", body.size(), "\r\n",
             headers, "\r\n", body);
}

}  // namespace tessera::testing
