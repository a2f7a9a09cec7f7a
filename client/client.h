// A blocking client of tessera.v1.Inference.
//
//   const Client client("localhost:8001");
//   v1::ClassifyRequest request;
//   request.add_inputs()->set_text("A fine film.");
//   absl::StatusOr<v1::ClassifyResponse> response = client.Classify(request);
#pragma once

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "engine/base/status.h"
#include "tessera/v1/inference.pb.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace tessera {

struct ClientOptions {
  // For each call, its retries included.
  absl::Duration timeout = absl::InfiniteDuration();
  // How long a call is tried again while the server says that it is overloaded. Each wait is at
  // least what the server asks for. Zero turns retries off.
  absl::Duration retry_for = absl::Minutes(10);
};

// Thread-safe, and cheap to copy. Concurrent calls share one connection, and the server batches
// them.
class Client {
 public:
  // `address` is HOST:PORT. The first call connects.
  explicit Client(const std::string& address, ClientOptions options = {});
  explicit Client(const std::shared_ptr<grpc::Channel>& channel, ClientOptions options = {});

  absl::StatusOr<v1::TranslateResponse> Translate(const v1::TranslateRequest& request) const;
  absl::StatusOr<v1::GenerateResponse> Generate(const v1::GenerateRequest& request) const;
  // `on_part` runs on the calling thread. If it returns false, the call ends with CANCELLED.
  absl::Status GenerateStream(const v1::GenerateRequest& request,
                              absl::FunctionRef<bool(const v1::GenerateResponse&)> on_part) const;
  absl::StatusOr<v1::ClassifyResponse> Classify(const v1::ClassifyRequest& request) const;
  absl::StatusOr<v1::DetectResponse> Detect(const v1::DetectRequest& request) const;
  absl::StatusOr<v1::SegmentResponse> Segment(const v1::SegmentRequest& request) const;
  absl::StatusOr<v1::TokenizeResponse> Tokenize(const v1::TokenizeRequest& request) const;
  absl::StatusOr<v1::ListModelsResponse> ListModels(
      const v1::ListModelsRequest& request = {}) const;

 private:
  struct Connection;
  std::shared_ptr<Connection> connection_;
};

}  // namespace tessera
