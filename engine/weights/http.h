#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "engine/base/status.h"
#include "engine/weights/hub.h"

namespace tessera {

struct HttpRequest {
  std::string path;         // Below the endpoint, escaped.
  int64_t first_byte = 0;   // The server may ignore it, and send all.
  int timeout_seconds = 0;  // For the whole request; 0 means none.
  // Gets each piece of a successful response's body, and its position in the whole.
  std::function<absl::Status(int64_t position, std::string_view bytes)> receive;
};

// Makes one GET request, following redirects, and returns the Link header if there is one.
// kUnavailable means that no server was reached, and kAborted a failure that may pass.
absl::StatusOr<std::string> HttpGet(const HubOptions& options, const HttpRequest& request);

// Percent-encodes one segment of a path.
std::string EscapeUrl(std::string_view text);

}  // namespace tessera
