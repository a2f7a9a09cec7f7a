#include "engine/weights/checkpoint.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/weights/config.h"
#include "engine/weights/formats.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Checkpoint> ReadShard(const fs::path& path) {
  TESSERA_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  if (file.bytes.starts_with("version https://git-lfs")) {
    return InvalidArgument("this is a Git LFS pointer; fetch the weights with `git lfs pull`");
  }
  return path.extension() == ".safetensors" ? ReadSafetensors(file) : ReadPyTorch(file);
}

}  // namespace

std::optional<int64_t> CountElements(std::span<const int64_t> shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  int64_t bound = 1;  // Leaves out zeros, so that no partial product can overflow either.
  for (const int64_t side : shape) {
    if (side < 0 || side > kMaxElements / bound) return std::nullopt;
    bound *= std::max<int64_t>(side, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bound;
}

absl::StatusOr<std::string> ChooseWeightFile(std::span<const std::string> names) {
  for (const char* standard : {"model.safetensors", "model.safetensors.index.json",
                               "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (std::ranges::find(names, standard) != names.end()) return standard;
  }
  for (const char* extension : {".safetensors", ".pth", ".pt"}) {
    std::vector<std::string> found;
    for (const std::string& name : names) {
      // A lone shard is only part of a model, and "._" files are macOS's metadata.
      const bool is_whole = name.find("-of-0") == std::string::npos && !name.starts_with('.');
      if (is_whole && name.ends_with(extension)) found.push_back(name);
    }
    if (found.size() == 1) return found.front();
    if (found.size() > 1) {
      return InvalidArgument("several files could be the weights: ", absl::StrJoin(found, ", "));
    }
  }
  return absl::NotFoundError(
      "no weights: expected model.safetensors, pytorch_model.bin, an index of their shards, or "
      "one .pth file");
}

absl::StatusOr<std::vector<std::string>> ListFiles(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    if (IsFile(entry->path())) names.push_back(entry->path().filename());
  }
  if (error) return absl::ErrnoToStatus(error.value(), Cat("cannot list ", folder.string()));
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<std::vector<std::string>> ListShards(const fs::path& folder,
                                                    const std::string& weight_file) {
  if (!weight_file.ends_with(".index.json")) return std::vector{weight_file};
  TESSERA_ASSIGN_OR_RETURN(const Config index, Config::Load(folder / weight_file));
  const Config shard_of = index.Child("weight_map");
  std::set<std::string> shards;
  for (const std::string& tensor : shard_of.Keys()) shards.insert(shard_of.String(tensor));
  TESSERA_RETURN_IF_ERROR(index.status());
  if (shards.empty()) return InvalidArgument(weight_file, ": weight_map names no shard");
  for (const std::string& shard : shards) {
    if (!StaysInside(shard)) {
      return InvalidArgument(weight_file, ": shard '", shard, "' is outside the model's folder");
    }
  }
  return std::vector(shards.begin(), shards.end());
}

absl::StatusOr<std::vector<std::string>> ListWeightFiles(const fs::path& folder) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFiles(folder));
  const absl::StatusOr<std::string> weight_file = ChooseWeightFile(names);
  if (!weight_file.ok()) return WithContext(weight_file.status(), folder.string());
  return ListShards(folder, *weight_file);
}

absl::StatusOr<Checkpoint> OpenCheckpoint(const fs::path& folder) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> shards, ListWeightFiles(folder));
  Checkpoint checkpoint;
  for (const std::string& shard : shards) {
    absl::StatusOr<Checkpoint> part = ReadShard(folder / shard);
    if (!part.ok()) return WithContext(part.status(), shard);
    checkpoint.merge(*part);
    if (!part->empty()) {
      return InvalidArgument(shard, ": tensor ", part->begin()->first, " is in another shard too");
    }
  }
  return checkpoint;
}

}  // namespace tessera
