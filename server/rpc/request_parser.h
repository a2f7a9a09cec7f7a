#pragma once

#include "engine/base/status.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"

namespace tessera {

// A field can be two bytes on the wire and sixty in memory, so they are counted before parsing. The
// lists' own limits allow a quarter of this.
inline constexpr int kMaxRequestFields = 1 << 16;

// Empties `wire`. Gives INVALID_ARGUMENT if it is malformed or has too many fields.
absl::Status ParseRequest(grpc::ByteBuffer& wire, google::protobuf::Message& request);

}  // namespace tessera
