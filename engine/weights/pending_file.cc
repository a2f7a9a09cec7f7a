#include "engine/weights/pending_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <utility>

namespace tessera {
namespace {

namespace fs = std::filesystem;

fs::path PartialName(const fs::path& path) {
  return path.parent_path() /
         Cat(".", path.filename().string(), ".", std::random_device()(), ".partial");
}

}  // namespace

absl::StatusOr<PendingFile> PendingFile::Create(fs::path path) {
  if (auto unnamed = OpenFile::Open(path.parent_path(), O_TMPFILE | O_WRONLY); unnamed.ok()) {
    return PendingFile(*std::move(unnamed), std::move(path), {});
  }
  fs::path partial = PartialName(path);
  TESSERA_ASSIGN_OR_RETURN(OpenFile named, OpenFile::Open(partial, O_CREAT | O_EXCL | O_WRONLY));
  return PendingFile(std::move(named), std::move(path), std::move(partial));
}

PendingFile::PendingFile(OpenFile file, fs::path path, fs::path partial)
    : file_(std::move(file)), path_(std::move(path)), partial_(std::move(partial)) {}

PendingFile::PendingFile(PendingFile&& other) noexcept
    : file_(std::move(other.file_)),
      path_(std::move(other.path_)),
      partial_(std::exchange(other.partial_, {})) {}

PendingFile::~PendingFile() {
  if (!partial_.empty()) unlink(partial_.c_str());
}

absl::Status PendingFile::Sync() const {
  return fsync(descriptor()) == 0 ? absl::OkStatus() : FileError("write", path_);
}

absl::Status PendingFile::Publish() {
  TESSERA_RETURN_IF_ERROR(Sync());
  if (partial_.empty()) {  // Only a rename can replace a file.
    partial_ = PartialName(path_);
    const std::string self = Cat("/proc/self/fd/", descriptor());
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, partial_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return FileError("create", path_);
    }
  }
  if (std::rename(partial_.c_str(), path_.c_str()) != 0) return FileError("create", path_);
  partial_.clear();
  TESSERA_ASSIGN_OR_RETURN(const OpenFile folder, OpenFile::Open(path_.parent_path(), O_RDONLY));
  return fsync(folder.descriptor()) == 0 ? absl::OkStatus() : FileError("write", path_);
}

}  // namespace tessera
