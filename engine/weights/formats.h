// The file formats behind OpenCheckpoint. Files are untrusted: every size and offset is checked.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/weights/checkpoint.h"
#include "engine/weights/files.h"

namespace tessera {

// Picks, among the names of a model's files, the one that holds or indexes its weights.
absl::StatusOr<std::string> ChooseWeightFile(std::span<const std::string> names);

// The names of the files directly in `folder`, sorted.
absl::StatusOr<std::vector<std::string>> ListFiles(const std::filesystem::path& folder);

// The files with the tensors: the shards that `weight_file` indexes, or else itself.
absl::StatusOr<std::vector<std::string>> ListShards(const std::filesystem::path& folder,
                                                    const std::string& weight_file);

// The shards of the weight file that `folder` has.
absl::StatusOr<std::vector<std::string>> ListWeightFiles(const std::filesystem::path& folder);

absl::StatusOr<Checkpoint> ReadSafetensors(const MappedFile& file);
absl::StatusOr<Checkpoint> ReadPyTorch(const MappedFile& file);

// Bytes per element, or 0 if unknown.
constexpr int64_t SizeOf(StoredType type) {
  if (type == StoredType::kOther || type == StoredType::kComputed) return 0;
  if (type == StoredType::kFloat64) return 8;
  return type == StoredType::kFloat32 ? 4 : 2;
}

// Empty if a side is negative or the tensor could not fit any file.
std::optional<int64_t> CountElements(std::span<const int64_t> shape);

}  // namespace tessera
