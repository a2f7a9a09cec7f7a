#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/base/status.h"

namespace tessera {

enum class StoredType : uint8_t { kFloat64, kFloat32, kFloat16, kBfloat16, kComputed, kOther };

// A dense row-major tensor, as a checkpoint stores it.
struct StoredTensor {
  std::vector<int64_t> shape;
  StoredType type = StoredType::kOther;
  std::string type_name;                  // As the file spells it, for errors.
  std::shared_ptr<const std::byte> data;  // Keeps its file mapped. May be unaligned.
  // What Read does for kComputed, such as a tensor that `tessera quantize` rounded.
  std::function<void(int64_t first, std::span<float> out)> compute;

  int64_t size() const;
  // Widens the elements from `first` on into `out`. Needs type != kOther. Thread-safe.
  void Read(int64_t first, std::span<float> out) const;
};

// Tensors by name.
using Checkpoint = std::map<std::string, StoredTensor, std::less<>>;

// Reads the weights in a model's folder: safetensors or PyTorch files, whole or in shards. Pickled
// code is never run.
absl::StatusOr<Checkpoint> OpenCheckpoint(const std::filesystem::path& folder);

}  // namespace tessera
