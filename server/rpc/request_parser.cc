#include "server/rpc/request_parser.h"

#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/stubs/logging.h"
#include "google/protobuf/wire_format_lite.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace tessera {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

absl::Status Malformed(const Descriptor& type) {
  return InvalidArgument("the request is not a valid ", type.full_name(),
                         ": it is damaged, or has a string that is not UTF-8");
}

// Adds to `count` every field at any depth, unknown ones too, since protobuf keeps those.
// `outermost` is the field of the request that this message lies in.
absl::Status CountFields(CodedInputStream& input, const Descriptor& type,
                         const FieldDescriptor* outermost, int& count) {
  while (const uint32_t tag = input.ReadTag()) {
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const FieldDescriptor* named = outermost != nullptr ? outermost : field;
    if (++count > kMaxRequestFields) {
      return InvalidArgument(named != nullptr ? named->name() : "an unknown field",
                             " brings the request past the limit of ", kMaxRequestFields,
                             " fields and list items");
    }
    const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
    if (wire_type == WireFormatLite::WIRETYPE_LENGTH_DELIMITED && field != nullptr &&
        field->message_type() != nullptr) {
      const CodedInputStream::Limit outer = input.ReadLengthAndPushLimit();
      TESSERA_RETURN_IF_ERROR(CountFields(input, *field->message_type(), named, count));
      input.PopLimit(outer);
    } else if (wire_type == WireFormatLite::WIRETYPE_START_GROUP ||  // proto3 has none.
               !WireFormatLite::SkipField(&input, tag)) {
      return Malformed(type);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ParseRequest(grpc::ByteBuffer& wire, google::protobuf::Message& request) {
  grpc::ByteBuffer taken;
  taken.Swap(&wire);
  const Descriptor& type = *request.GetDescriptor();
  if (taken.Length() > kMaxRequestFields) {
    grpc::ProtoBufferReader reader(&taken);
    CodedInputStream input(&reader);
    int count = 0;
    TESSERA_RETURN_IF_ERROR(CountFields(input, type, nullptr, count));
  }
  const google::protobuf::LogSilencer silencer;  // A bad request is no event for the log.
  grpc::ProtoBufferReader reader(&taken);
  if (reader.status().ok() && request.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return Malformed(type);
}

}  // namespace tessera
