#include "engine/weights/int8_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "engine/weights/formats.h"

namespace tessera {
namespace {

constexpr char kRoundedType[] = "rounded int8";

// An unnormalised Hadamard transform of each block.
void Hadamard(std::span<float> row, size_t block) {
  size_t distance = 1;
  if (block >= 4) {  // Two stages at once, as they are too short for vectors.
    for (float* x = row.data(); x < row.data() + row.size(); x += 4) {
      const float sums[] = {x[0] + x[1], x[0] - x[1], x[2] + x[3], x[2] - x[3]};
      x[0] = sums[0] + sums[2];
      x[1] = sums[1] + sums[3];
      x[2] = sums[0] - sums[2];
      x[3] = sums[1] - sums[3];
    }
    distance = 4;
  }
  for (; distance < block; distance *= 2) {
    for (float* x = row.data(); x < row.data() + row.size(); x += 2 * distance) {
      float* __restrict low = x;
      float* __restrict high = x + distance;
      for (size_t c = 0; c < distance; ++c) {
        const float sum = low[c] + high[c];
        high[c] = low[c] - high[c];
        low[c] = sum;
      }
    }
  }
}

struct RoundedRows : std::enable_shared_from_this<RoundedRows> {
  void Restore(int64_t row, std::span<float> out) const {
    const auto* bytes = reinterpret_cast<const int8_t*>(values.get()) + row * columns;
    float scale = 0;
    row_scales.Read(row, {&scale, 1});
    for (size_t c = 0; c < out.size(); ++c) out[c] = scale * bytes[c];
    Hadamard(out, block);
    for (size_t c = 0; c < out.size(); ++c) out[c] = out[c] * factors[c] + mean_row[c];
    if (interleave == 1) return;
    const std::vector<float> mixed(out.begin(), out.end());
    const int64_t run = columns / interleave;
    for (int64_t k = 0; k < interleave; ++k) {
      for (int64_t i = 0; i < run; ++i) out[k * run + i] = mixed[i * interleave + k];
    }
  }

  // Each thread keeps the last rows that it restored, since a reader of a transposed tensor comes
  // back to them for each of their columns.
  const float* Band(int64_t first, int64_t count) const {
    thread_local struct {
      std::weak_ptr<const RoundedRows> source;
      std::pair<int64_t, int64_t> rows;
      std::vector<float> values;
    } band;
    if (band.rows != std::pair(first, count) || band.source.lock().get() != this) {
      band.source = weak_from_this();
      band.rows = {first, count};
      band.values.resize(count * columns);
      for (int64_t r = 0; r < count; ++r) {
        Restore(first + r, std::span(band.values).subspan(r * columns, columns));
      }
    }
    return band.values.data();
  }

  void Read(int64_t first, std::span<float> out) const {
    const int64_t width = transposed ? rows : columns;
    while (!out.empty()) {
      const int64_t row = first / width;
      const int64_t column = first % width;
      const int64_t count = std::min(width - column, std::ssize(out));
      if (transposed) {
        const float* band = Band(column, count);
        for (int64_t i = 0; i < count; ++i) out[i] = band[i * columns + row];
      } else {
        std::copy_n(Band(row, 1) + column, count, out.data());
      }
      first += count;
      out = out.subspan(count);
    }
  }

  std::shared_ptr<const std::byte> values;
  int64_t rows = 0;
  int64_t columns = 0;
  StoredTensor row_scales;
  int block = 1;
  std::vector<float> factors;  // Per column: its sign, the rotation's norm and its scale.
  std::vector<float> mean_row;
  int interleave = 1;
  bool transposed = false;
};

// With `size` 0, any number of values but none.
absl::StatusOr<const StoredTensor*> FindVector(const Checkpoint& stored, const std::string& name,
                                               int64_t size) {
  const auto found = stored.find(name);
  if (found == stored.end() || found->second.type != StoredType::kFloat32 ||
      found->second.size() == 0 || (size > 0 && found->second.size() != size)) {
    return InvalidArgument(name, " is missing, or has the wrong type or size");
  }
  return &found->second;
}

absl::StatusOr<std::vector<float>> ReadVector(const Checkpoint& stored, const std::string& name,
                                              int64_t size) {
  TESSERA_ASSIGN_OR_RETURN(const StoredTensor* tensor, FindVector(stored, name, size));
  std::vector<float> values(tensor->size());
  tensor->Read(0, values);
  return values;
}

absl::Status ReadColumns(const std::string& name, const Config& entry, const Checkpoint& stored,
                         RoundedRows& rounded) {
  const int64_t columns = rounded.columns;
  rounded.factors.assign(columns, 1);
  rounded.mean_row.assign(columns, 0);
  if (entry.Bool("column_scales", false)) {
    TESSERA_ASSIGN_OR_RETURN(rounded.factors,
                             ReadVector(stored, name + kColumnScalesSuffix, columns));
  }
  if (entry.Bool("mean_row", false)) {
    TESSERA_ASSIGN_OR_RETURN(rounded.mean_row, ReadVector(stored, name + kMeanRowSuffix, columns));
  }
  if (!entry.Has("rotation")) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(const auto signs, ReadVector(stored, kRotationSignsTensor, 0));
  const auto norm = static_cast<float>(1 / std::sqrt(rounded.block));
  for (int64_t c = 0; c < columns; ++c) rounded.factors[c] *= signs[c % signs.size()] * norm;
  return absl::OkStatus();
}

absl::StatusOr<StoredTensor> Restore(const std::string& name, const Config& entry,
                                     const Checkpoint& stored) {
  const auto found = stored.find(name);
  if (found == stored.end() || found->second.type_name != "I8" || found->second.shape.size() != 2 ||
      found->second.size() == 0) {
    return InvalidArgument("the file has no such matrix of I8");
  }
  const auto rounded = std::make_shared<RoundedRows>();
  rounded->values = found->second.data;
  rounded->rows = found->second.shape[0];
  rounded->columns = found->second.shape[1];
  rounded->block = entry.Size("rotation", 1);
  rounded->interleave = entry.Size("interleave", 1);
  rounded->transposed = entry.Bool("transposed", false);
  const std::vector<int64_t> shape = entry.Int64s("shape");
  TESSERA_RETURN_IF_ERROR(entry.status());
  if (CountElements(shape) != found->second.size() ||
      !std::has_single_bit<unsigned>(rounded->block) || rounded->columns % rounded->block != 0 ||
      rounded->columns % rounded->interleave != 0) {
    return InvalidArgument("its shape, rotation or interleave does not fit its ", rounded->rows,
                           " rows of ", rounded->columns);
  }
  TESSERA_ASSIGN_OR_RETURN(const StoredTensor* scales,
                           FindVector(stored, name + kRowScalesSuffix, rounded->rows));
  rounded->row_scales = *scales;
  TESSERA_RETURN_IF_ERROR(ReadColumns(name, entry, stored, *rounded));
  return StoredTensor{
      .shape = shape,
      .type = StoredType::kComputed,
      .type_name = kRoundedType,
      .compute = [rounded](int64_t first, std::span<float> out) { rounded->Read(first, out); }};
}

bool IsInt8File(const Config& metadata) {
  return metadata.IsString("format") && metadata.String("format") == kInt8Format;
}

}  // namespace

absl::Status CheckInt8Version(const Config& metadata) {
  if (!IsInt8File(metadata)) return absl::OkStatus();
  const std::string version = metadata.String("version", "none");
  if (version == Cat(kInt8Version)) return absl::OkStatus();
  return Unsupported("this is version ", version, " of the ", kInt8Format,
                     " format, and this release reads version ", kInt8Version,
                     "; upgrade Tessera, or quantize the original model again");
}

absl::StatusOr<Checkpoint> RestoreInt8Tensors(const Config& metadata, Checkpoint stored) {
  if (!IsInt8File(metadata)) return stored;
  TESSERA_ASSIGN_OR_RETURN(const Config rounded,
                           Config::Parse(metadata.String("rounded"), "metadata: rounded"));
  TESSERA_ASSIGN_OR_RETURN(const Config aliases,
                           Config::Parse(metadata.String("aliases"), "metadata: aliases"));
  Checkpoint restored;
  for (const std::string& name : rounded.Keys()) {
    absl::StatusOr<StoredTensor> tensor = Restore(name, rounded.Child(name), stored);
    if (!tensor.ok()) return WithContext(tensor.status(), Cat("tensor ", name));
    restored.emplace(name, *std::move(tensor));
  }
  std::erase_if(stored, [](const auto& item) { return item.first.find(':') != std::string::npos; });
  restored.merge(stored);
  for (const std::string& name : aliases.Keys()) {
    const auto original = restored.find(aliases.String(name));
    if (original == restored.end()) return InvalidArgument("alias ", name, " names no tensor");
    restored.emplace(name, original->second);
  }
  TESSERA_RETURN_IF_ERROR(rounded.status());
  return restored;
}

bool HasRoundedTensors(const Checkpoint& weights) {
  return std::ranges::any_of(
      weights, [](const auto& item) { return item.second.type_name == kRoundedType; });
}

}  // namespace tessera
