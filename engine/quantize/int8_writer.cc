#include "engine/quantize/int8_writer.h"

#include <algorithm>
#include <utility>

#include "engine/base/numeric.h"
#include "engine/weights/formats.h"
#include "engine/weights/int8_format.h"
#include "nlohmann/json.hpp"

namespace tessera {
namespace {

using Json = nlohmann::json;

constexpr int kRowsPerTask = 64;

template <typename T>
std::string_view BytesOf(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

const char* TypeName(StoredType type) {
  if (type == StoredType::kFloat64) return "F64";
  if (type == StoredType::kFloat16) return "F16";
  return type == StoredType::kBfloat16 ? "BF16" : "F32";
}

// The rows to be rounded, up to their mean, scales and rotation.
Matrix RowsOf(const StoredTensor& tensor, const Rounding& rounding) {
  const int64_t columns = rounding.columns;
  const int64_t rows = tensor.size() / columns;
  Matrix::RowReader read = [&tensor, columns](int row, std::span<float> out) {
    tensor.Read(row * columns, out);
  };
  if (rounding.transposed) {
    std::vector<float> stored(tensor.size());
    tensor.Read(0, stored);
    read = [stored = std::move(stored), rows](int row, std::span<float> out) {
      for (size_t c = 0; c < out.size(); ++c) out[c] = stored[c * rows + row];
    };
  }
  return Matrix(rows, columns, std::move(read)).TransposeWithinRows(rounding.interleave);
}

struct RoundedTensor {
  std::vector<int8_t> values;
  std::vector<float> row_scales;
};

RoundedTensor Round(const StoredTensor& tensor, const Rounding& rounding, Backend& backend) {
  const Matrix matrix = RowsOf(tensor, rounding);
  RoundedTensor rounded = {std::vector<int8_t>(tensor.size()), std::vector<float>(matrix.rows())};
  backend.ParallelFor(DivideUp(matrix.rows(), kRowsPerTask), [&](int task) {
    std::vector<float> row(matrix.columns());
    const int end = std::min(matrix.rows(), (task + 1) * kRowsPerTask);
    for (int r = task * kRowsPerTask; r < end; ++r) {
      matrix.ReadRow(r, row);
      for (size_t c = 0; c < rounding.mean_row.size(); ++c) row[c] -= rounding.mean_row[c];
      for (size_t c = 0; c < rounding.column_scales.size(); ++c)
        row[c] /= rounding.column_scales[c];
      if (rounding.rotated) Rotate(row);
      rounded.row_scales[r] = RoundToInt8(row, std::span(rounded.values).subspan(r * row.size()));
    }
  });
  return rounded;
}

Json Describe(const StoredTensor& tensor, const Rounding& rounding) {
  Json entry = {{"shape", tensor.shape}};
  if (rounding.rotated) entry["rotation"] = RotationBlock(rounding.columns);
  if (!rounding.column_scales.empty()) entry["column_scales"] = true;
  if (!rounding.mean_row.empty()) entry["mean_row"] = true;
  if (rounding.interleave > 1) entry["interleave"] = rounding.interleave;
  if (rounding.transposed) entry["transposed"] = true;
  return entry;
}

// Every tensor is declared first, so that each can then be written in its place.
class SafetensorsWriter {
 public:
  explicit SafetensorsWriter(const PendingFile& file) : file_(file) {}

  void Declare(const std::string& name, const char* type, int64_t width,
               const std::vector<int64_t>& shape) {
    header_[name] = {{"dtype", type}, {"shape", shape}};
    sizes_[-width].emplace_back(name, width * *CountElements(shape));
  }
  void DeclareFloats(const std::string& name, int64_t count) {
    if (count > 0) Declare(name, "F32", sizeof(float), {count});
  }

  // Returns the file's size.
  absl::StatusOr<int64_t> WriteHeader(Json metadata) {
    int64_t end = 0;
    for (const auto& [width, tensors] : sizes_) {
      for (const auto& [name, size] : tensors) {
        header_[name]["data_offsets"] = {end, end + size};
        end += size;
      }
    }
    header_["__metadata__"] = std::move(metadata);
    std::string text = header_.dump();
    text.resize(RoundUp(text.size(), 8), ' ');
    const uint64_t length[] = {text.size()};
    body_ = sizeof length + text.size();
    TESSERA_RETURN_IF_ERROR(file_.Write(0, Cat(BytesOf<uint64_t>(length), text)));
    return body_ + end;
  }

  absl::Status Write(const std::string& name, std::string_view bytes) const {
    if (bytes.empty()) return absl::OkStatus();
    return file_.Write(body_ + header_[name]["data_offsets"][0].get<int64_t>(), bytes);
  }

 private:
  const PendingFile& file_;
  Json header_;
  // Names and bytes, widest type first, which aligns them all.
  std::map<int64_t, std::vector<std::pair<std::string, int64_t>>> sizes_;
  int64_t body_ = 0;
};

const Rounding* RoundingOf(const Int8Contents& contents, const std::string& name) {
  const auto found = contents.roundings.find(name);
  return found != contents.roundings.end() && found->second ? &*found->second : nullptr;
}

absl::StatusOr<int64_t> WriteHeader(const Int8Contents& contents, SafetensorsWriter& out) {
  Json rounded = Json::object();
  out.DeclareFloats(kRotationSignsTensor, kRotationSignPeriod);
  for (const auto& [name, tensor] : contents.tensors) {
    const Rounding* rounding = RoundingOf(contents, name);
    if (rounding == nullptr) {
      out.Declare(name, TypeName(tensor.type), SizeOf(tensor.type), tensor.shape);
      continue;
    }
    const int64_t rows = tensor.size() / rounding->columns;
    out.Declare(name, "I8", 1, {rows, rounding->columns});
    out.DeclareFloats(name + kRowScalesSuffix, rows);
    out.DeclareFloats(name + kColumnScalesSuffix, std::ssize(rounding->column_scales));
    out.DeclareFloats(name + kMeanRowSuffix, std::ssize(rounding->mean_row));
    rounded[name] = Describe(tensor, *rounding);
  }
  return out.WriteHeader({{"format", kInt8Format},
                          {"version", Cat(kInt8Version)},
                          {"rounded", rounded.dump()},
                          {"aliases", Json(contents.aliases).dump()}});
}

}  // namespace

absl::StatusOr<int64_t> WriteInt8File(const Int8Contents& contents, const PendingFile& file,
                                      Backend& backend) {
  SafetensorsWriter out(file);
  TESSERA_ASSIGN_OR_RETURN(const int64_t size, WriteHeader(contents, out));
  TESSERA_RETURN_IF_ERROR(out.Write(kRotationSignsTensor, BytesOf<float>(RotationSigns())));
  for (const auto& [name, tensor] : contents.tensors) {
    const Rounding* rounding = RoundingOf(contents, name);
    if (rounding == nullptr) {
      const size_t bytes = tensor.size() * SizeOf(tensor.type);
      TESSERA_RETURN_IF_ERROR(out.Write(name, BytesOf(std::span(tensor.data.get(), bytes))));
      continue;
    }
    const RoundedTensor rounded = Round(tensor, *rounding, backend);
    TESSERA_RETURN_IF_ERROR(out.Write(name, BytesOf<int8_t>(rounded.values)));
    TESSERA_RETURN_IF_ERROR(out.Write(name + kRowScalesSuffix, BytesOf<float>(rounded.row_scales)));
    TESSERA_RETURN_IF_ERROR(
        out.Write(name + kColumnScalesSuffix, BytesOf<float>(rounding->column_scales)));
    TESSERA_RETURN_IF_ERROR(out.Write(name + kMeanRowSuffix, BytesOf<float>(rounding->mean_row)));
  }
  return size;
}

}  // namespace tessera
