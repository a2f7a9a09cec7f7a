#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "engine/base/status.h"

namespace tessera {

// Errors name the file; a missing one is kNotFound. Pipes can be read too.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& file);

std::string_view WithoutByteOrderMark(std::string_view text);

// Follows links, so a dangling one is not a file.
bool IsFile(const std::filesystem::path& path);

// Whether `name` is a relative path that stays inside the folder it is joined to.
bool StaysInside(std::string_view name);

// An error for the present errno, such as "cannot open a/b: Permission denied".
absl::Status FileError(std::string_view action, const std::filesystem::path& file);

// Owns a file descriptor.
class OpenFile {
 public:
  // `flags` are those of open(2).
  static absl::StatusOr<OpenFile> Open(const std::filesystem::path& file, int flags);
  OpenFile(OpenFile&& other) noexcept;
  OpenFile& operator=(OpenFile&&) = delete;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  absl::Status Write(int64_t position, std::string_view bytes) const;

 private:
  OpenFile(int descriptor, std::filesystem::path path);

  int descriptor_;
  std::filesystem::path path_;
};

// A whole file, mapped read-only for as long as any copy or Share() of it lives.
struct MappedFile {
  std::shared_ptr<const void> mapping;
  std::string_view bytes;

  // `part` lies within `bytes`.
  std::shared_ptr<const std::byte> Share(std::string_view part) const {
    return {mapping, reinterpret_cast<const std::byte*>(part.data())};
  }
};

absl::StatusOr<MappedFile> MapFile(const std::filesystem::path& file);

}  // namespace tessera
