#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "engine/weights/files.h"

namespace tessera {

// A new file that appears whole or not at all. Until it is published it has no name, so even a
// killed process leaves nothing; a file system that cannot do that gets a hidden ".partial" file.
class PendingFile {
 public:
  // The folder must exist.
  static absl::StatusOr<PendingFile> Create(std::filesystem::path path);
  PendingFile(PendingFile&& other) noexcept;
  PendingFile& operator=(PendingFile&&) = delete;
  ~PendingFile();

  int descriptor() const { return file_.descriptor(); }
  absl::Status Write(int64_t position, std::string_view bytes) const {
    return file_.Write(position, bytes);
  }
  absl::Status Sync() const;
  // Syncs the file, and gives it its name, in place of any file that had it.
  absl::Status Publish();

 private:
  PendingFile(OpenFile file, std::filesystem::path path, std::filesystem::path partial);

  OpenFile file_;
  std::filesystem::path path_;
  std::filesystem::path partial_;  // Empty while there is no such name.
};

}  // namespace tessera
