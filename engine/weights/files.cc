#include "engine/weights/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

namespace tessera {

namespace fs = std::filesystem;

absl::StatusOr<std::string> ReadFile(const fs::path& file) {
  TESSERA_ASSIGN_OR_RETURN(const OpenFile in, OpenFile::Open(file, O_RDONLY));
  std::string bytes;
  std::array<char, 1 << 16> buffer;
  while (const ssize_t count = read(in.descriptor(), buffer.data(), buffer.size())) {
    if (count > 0) {
      bytes.append(buffer.data(), count);
    } else if (errno != EINTR) {
      return FileError("read", file);
    }
  }
  return bytes;
}

std::string_view WithoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool StaysInside(std::string_view name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string_view::npos && path.is_relative() &&
         std::ranges::find(path, fs::path("..")) == path.end();
}

absl::Status FileError(std::string_view action, const fs::path& file) {
  const int error = errno;
  return absl::ErrnoToStatus(error, Cat("cannot ", action, " ", file.string()));
}

absl::StatusOr<OpenFile> OpenFile::Open(const fs::path& file, int flags) {
  const int descriptor = open(file.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0) return FileError("open", file);
  return OpenFile(descriptor, file);
}

OpenFile::OpenFile(int descriptor, fs::path path)
    : descriptor_(descriptor), path_(std::move(path)) {}

OpenFile::OpenFile(OpenFile&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status OpenFile::Write(int64_t position, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(descriptor_, bytes.data(), bytes.size(), position));
    if (count < 0) return FileError("write", path_);
    bytes.remove_prefix(count);
    position += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<MappedFile> MapFile(const fs::path& file) {
  TESSERA_ASSIGN_OR_RETURN(const OpenFile in, OpenFile::Open(file, O_RDONLY));
  struct stat about = {};
  if (fstat(in.descriptor(), &about) != 0) return FileError("read", file);
  const size_t size = about.st_size;
  if (size == 0) return MappedFile{};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, in.descriptor(), 0);
  if (start == MAP_FAILED) return FileError("map", file);
  return MappedFile{
      .mapping = std::shared_ptr<void>(start, [size](void* mapped) { munmap(mapped, size); }),
      .bytes = {static_cast<const char*>(start), size}};
}

}  // namespace tessera
