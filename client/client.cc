#include "client/client.h"

#include <algorithm>
#include <random>

#include "absl/time/clock.h"
#include "grpcpp/create_channel.h"
#include "proto/wire.h"
#include "tessera/v1/inference.grpc.pb.h"

namespace tessera {
namespace {

using Stub = v1::Inference::Stub;

constexpr absl::Duration kMaxBackoff = absl::Seconds(2);

std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

// Keeps the clients that were refused together from coming back together.
absl::Duration WithJitter(absl::Duration wait) {
  std::random_device random;
  return wait * std::uniform_real_distribution(1.0, 1.5)(random);
}

}  // namespace

struct Client::Connection {
  Stub stub;
  ClientOptions options;

  absl::Status Retry(absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt) const {
    const absl::Time start = absl::Now();
    const absl::Time deadline = start + options.timeout;
    const absl::Time last_attempt = std::min(deadline, start + options.retry_for);
    absl::Duration backoff;
    while (true) {
      grpc::ClientContext context;
      context.set_deadline(absl::ToChronoTime(deadline));
      const grpc::Status status = attempt(context);
      const std::optional<absl::Duration> delay = RetryDelay(status);
      if (!delay) return FromGrpcStatus(status);
      backoff = std::max(*delay, std::min(1.5 * backoff, kMaxBackoff));
      const absl::Duration wait = WithJitter(backoff);
      if (absl::Now() + wait >= last_attempt) return FromGrpcStatus(status);
      absl::SleepFor(wait);
    }
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) {
    Response response;
    TESSERA_RETURN_IF_ERROR(Retry([&](grpc::ClientContext& context) {
      return (stub.*method)(&context, request, &response);
    }));
    return response;
  }
};

Client::Client(const std::string& address, ClientOptions options)
    : Client(Connect(address), options) {}

Client::Client(const std::shared_ptr<grpc::Channel>& channel, ClientOptions options)
    : connection_(std::make_shared<Connection>(Connection{Stub(channel), options})) {}

absl::StatusOr<v1::TranslateResponse> Client::Translate(const v1::TranslateRequest& request) const {
  return connection_->Call(&Stub::Translate, request);
}

absl::StatusOr<v1::GenerateResponse> Client::Generate(const v1::GenerateRequest& request) const {
  return connection_->Call(&Stub::Generate, request);
}

absl::Status Client::GenerateStream(
    const v1::GenerateRequest& request,
    absl::FunctionRef<bool(const v1::GenerateResponse&)> on_part) const {
  return connection_->Retry([&](grpc::ClientContext& context) {
    const auto reader = connection_->stub.GenerateStream(&context, request);
    bool started = false;
    bool wanted = true;
    for (v1::GenerateResponse part; reader->Read(&part); started = true) {
      wanted = wanted && on_part(part);
      if (!wanted) context.TryCancel();
    }
    const grpc::Status status = reader->Finish();
    if (!wanted) return grpc::Status::CANCELLED;
    // Without its RetryInfo, since a second attempt would repeat the parts.
    return started ? grpc::Status(status.error_code(), status.error_message()) : status;
  });
}

absl::StatusOr<v1::ClassifyResponse> Client::Classify(const v1::ClassifyRequest& request) const {
  return connection_->Call(&Stub::Classify, request);
}

absl::StatusOr<v1::DetectResponse> Client::Detect(const v1::DetectRequest& request) const {
  return connection_->Call(&Stub::Detect, request);
}

absl::StatusOr<v1::SegmentResponse> Client::Segment(const v1::SegmentRequest& request) const {
  return connection_->Call(&Stub::Segment, request);
}

absl::StatusOr<v1::TokenizeResponse> Client::Tokenize(const v1::TokenizeRequest& request) const {
  return connection_->Call(&Stub::Tokenize, request);
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels(
    const v1::ListModelsRequest& request) const {
  return connection_->Call(&Stub::ListModels, request);
}

}  // namespace tessera
