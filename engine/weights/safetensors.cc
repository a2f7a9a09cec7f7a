// Safetensors: the header's length in 8 bytes, a JSON header, then the tensors' bytes.
#include "absl/strings/str_join.h"
#include "engine/weights/byte_reader.h"
#include "engine/weights/config.h"
#include "engine/weights/formats.h"
#include "engine/weights/int8_format.h"

namespace tessera {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

StoredType TypeNamed(std::string_view name) {
  if (name == "F64") return StoredType::kFloat64;
  if (name == "F32") return StoredType::kFloat32;
  if (name == "F16") return StoredType::kFloat16;
  return name == "BF16" ? StoredType::kBfloat16 : StoredType::kOther;
}

absl::StatusOr<StoredTensor> ReadTensor(const Config& entry, const MappedFile& file,
                                        std::string_view body) {
  StoredTensor tensor = {.shape = entry.Int64s("shape"), .type_name = entry.String("dtype")};
  tensor.type = TypeNamed(tensor.type_name);
  const std::vector<int64_t> range = entry.Int64s("data_offsets");
  TESSERA_RETURN_IF_ERROR(entry.status());
  if (range.size() != 2 || range[0] < 0 || range[0] > range[1] || range[1] > std::ssize(body)) {
    return InvalidArgument("data_offsets [", absl::StrJoin(range, ", "), "] lie outside the ",
                           body.size(), " bytes of data; is the file cut short?");
  }
  const int64_t bytes = range[1] - range[0];
  const std::optional<int64_t> count = CountElements(tensor.shape);
  const int64_t width = tensor.type_name == "I8" ? 1 : SizeOf(tensor.type);
  if (!count || (width != 0 && *count * width != bytes)) {
    return InvalidArgument("shape [", absl::StrJoin(tensor.shape, ", "), "] of ", tensor.type_name,
                           " does not match its ", bytes, " bytes");
  }
  tensor.data = file.Share(body.substr(range[0]));
  return tensor;
}

}  // namespace

absl::StatusOr<Checkpoint> ReadSafetensors(const MappedFile& file) {
  ByteReader in(file.bytes);
  const uint64_t header_bytes = in.Unsigned(8);
  const std::string_view header_text = in.Take(header_bytes);
  if (!in.ok() || header_bytes > kMaxHeaderBytes) {
    return InvalidArgument("not a safetensors file, or cut short: its header claims ", header_bytes,
                           " of its ", file.bytes.size(), " bytes");
  }
  TESSERA_ASSIGN_OR_RETURN(const Config header, Config::Parse(header_text, "header"));
  const Config metadata = header.IsObject("__metadata__") ? header.Child("__metadata__") : Config();
  TESSERA_RETURN_IF_ERROR(CheckInt8Version(metadata));
  Checkpoint checkpoint;
  for (const std::string& name : header.Keys()) {
    if (name == "__metadata__") continue;
    absl::StatusOr<StoredTensor> tensor = ReadTensor(header.Child(name), file, in.rest());
    if (!tensor.ok()) return WithContext(tensor.status(), Cat("tensor ", name));
    checkpoint.emplace(name, *std::move(tensor));
  }
  return RestoreInt8Tensors(metadata, std::move(checkpoint));
}

}  // namespace tessera
