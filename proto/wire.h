// What the server and the client agree on besides the messages.
#pragma once

#include <optional>

#include "absl/time/time.h"
#include "engine/base/status.h"

namespace grpc {
class Status;
}  // namespace grpc

namespace tessera {

inline constexpr int kMaxRequestBytes = 64 << 20;

// RESOURCE_EXHAUSTED gets a RetryInfo. A long message loses its middle, since a client drops a
// status that overflows its metadata limit.
grpc::Status ToGrpcStatus(const absl::Status& status);
absl::Status FromGrpcStatus(const grpc::Status& status);

// The delay in the status's RetryInfo, if it has one.
std::optional<absl::Duration> RetryDelay(const grpc::Status& status);

}  // namespace tessera
