#include "engine/weights/http.h"

#include <curl/curl.h>

#include <array>
#include <memory>

namespace tessera {
namespace {

constexpr long kConnectSeconds = 10;

struct Transfer {
  const HttpRequest* request;
  CURL* curl;
  int64_t received = 0;
  absl::Status status;

  long HttpStatus() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  static size_t Receive(char* bytes, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    const int64_t start = transfer.HttpStatus() == 206 ? transfer.request->first_byte : 0;
    transfer.status = transfer.request->receive(start + transfer.received, {bytes, count});
    transfer.received += count;
    return transfer.status.ok() ? count : 0;
  }
};

absl::Status HttpError(long code, const std::string& url, bool has_token) {
  const std::string answer = Cat(url, " answered HTTP ", code);
  if (code == 401 || code == 403) {
    return absl::PermissionDeniedError(
        Cat(answer, ": the model does not exist, or is private or gated",
            has_token ? " and the token gives no access" : "; set HF_TOKEN for access"));
  }
  if (code == 404) return absl::NotFoundError(Cat(answer, ": no such model, revision or file"));
  const bool may_pass = code == 408 || code == 429 || code >= 500;
  return may_pass ? absl::AbortedError(answer) : absl::UnknownError(answer);
}

}  // namespace

absl::StatusOr<std::string> HttpGet(const HubOptions& options, const HttpRequest& request) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) return absl::InternalError("cannot start libcurl");
  Transfer transfer = {.request = &request, .curl = curl};
  std::array<char, CURL_ERROR_SIZE> error = {};
  const std::string url = options.endpoint + request.path;
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "tessera");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, long{request.timeout_seconds});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{options.stall_seconds});
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, error.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::Receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (!options.ca_bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, options.ca_bundle.c_str());
  if (request.first_byte > 0) {
    curl_easy_setopt(curl, CURLOPT_RANGE, Cat(request.first_byte, "-").c_str());
  }
  if (!options.token.empty()) {
    // libcurl withholds it after a redirect to another host, port or scheme.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, options.token.c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  TESSERA_RETURN_IF_ERROR(transfer.status);
  if (result == CURLE_HTTP_RETURNED_ERROR) {
    return HttpError(transfer.HttpStatus(), url, !options.token.empty());
  }
  if (result != CURLE_OK) {
    long sent = 0;
    curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent);
    return absl::Status(
        sent > 0 ? absl::StatusCode::kAborted : absl::StatusCode::kUnavailable,
        Cat("cannot fetch ", url, ": ", error[0] != 0 ? error.data() : curl_easy_strerror(result)));
  }
  curl_header* link = nullptr;
  const bool has_link = curl_easy_header(curl, "Link", 0, CURLH_HEADER, -1, &link) == CURLHE_OK;
  return has_link ? link->value : "";
}

std::string EscapeUrl(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, std::string(text).c_str(), 0), curl_free);
  return escaped.get();
}

}  // namespace tessera
