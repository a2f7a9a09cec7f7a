#pragma once

#include <functional>
#include <string>
#include <thread>

namespace tessera::testing {

// Answers HTTP requests on 127.0.0.1, one at a time and one per connection.
class LoopbackServer {
 public:
  // From the request's line and headers to the response's bytes.
  using Handler = std::function<std::string(const std::string& request)>;

  explicit LoopbackServer(Handler handler);
  ~LoopbackServer();

  const std::string& url() const { return url_; }

 private:
  void Serve(const Handler& handler) const;

  int listener_;
  std::string url_;
  std::thread thread_;
};

// Each of `headers` ends in CRLF.
std::string HttpResponse(int status, const std::string& body = "", const std::string& headers = "");

}  // namespace tessera::testing
