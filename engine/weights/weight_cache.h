// Packed weights on disk: one file of blobs per key. docs/storage.md describes it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/weights/weight_tape.h"

namespace tessera {

// Any number of processes may share a folder. A key must be usable as a file's name.
class WeightCache {
 public:
  WeightCache(std::filesystem::path folder, size_t limit)
      : folder_(std::move(folder)), limit_(limit) {}

  // The blobs, mapped and aligned to 256 bytes, if the entry is there just as it was saved.
  std::optional<std::vector<Blob>> Find(std::string_view key) const;
  // Makes room by deleting the entries that were used longest ago. Equal tables are stored once.
  absl::Status Save(std::string_view key, std::span<const Blob> blobs) const;

 private:
  std::filesystem::path PathOf(std::string_view key) const;
  void Evict(size_t down_to) const;

  std::filesystem::path folder_;
  size_t limit_;
};

}  // namespace tessera
