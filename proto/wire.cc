#include "proto/wire.h"

#include <string>

#include "grpcpp/support/status.h"
#include "tessera/internal/status_details.pb.h"

namespace tessera {
namespace {

constexpr char kRetryInfoType[] = "type.googleapis.com/google.rpc.RetryInfo";
constexpr int kRetryNanoseconds = 100'000'000;
// Percent-encoding can triple a message, and the usual limit on metadata is 8 KiB.
constexpr size_t kMaxMessageBytes = 2000;

std::string Shortened(std::string message) {
  if (message.size() <= kMaxMessageBytes) return message;
  const auto start_of_character = [&](size_t at) {
    while (at > 0 && (message[at] & 0xC0) == 0x80) --at;
    return at;
  };
  const size_t first = start_of_character(kMaxMessageBytes / 2);
  const size_t last = start_of_character(message.size() - kMaxMessageBytes / 2);
  return message.replace(first, last - first, " ... ");
}

std::string RetryDetails(const std::string& message) {
  wire::RetryInfo retry;
  retry.mutable_retry_delay()->set_nanos(kRetryNanoseconds);
  wire::Status status;
  status.set_code(grpc::RESOURCE_EXHAUSTED);
  status.set_message(message);
  wire::Status::Any& detail = *status.add_details();
  detail.set_type_url(kRetryInfoType);
  detail.set_value(retry.SerializeAsString());
  return status.SerializeAsString();
}

}  // namespace

grpc::Status ToGrpcStatus(const absl::Status& status) {
  const std::string message = Shortened(std::string(status.message()));
  return {static_cast<grpc::StatusCode>(status.code()), message,
          absl::IsResourceExhausted(status) ? RetryDetails(message) : ""};
}

absl::Status FromGrpcStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

std::optional<absl::Duration> RetryDelay(const grpc::Status& status) {
  wire::Status parsed;
  if (!parsed.ParseFromString(status.error_details())) return std::nullopt;
  for (const wire::Status::Any& detail : parsed.details()) {
    wire::RetryInfo retry;
    if (detail.type_url() == kRetryInfoType && retry.ParseFromString(detail.value())) {
      return absl::Seconds(retry.retry_delay().seconds()) +
             absl::Nanoseconds(retry.retry_delay().nanos());
    }
  }
  return std::nullopt;
}

}  // namespace tessera
