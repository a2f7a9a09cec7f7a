#include "cli/io/inputs.h"

#include <algorithm>
#include <cstdio>
#include <limits>
#include <memory>

#include "engine/weights/files.h"
#include "server/config/text_file.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

// Stops soon after the limit, since a pipe may have no end.
absl::StatusOr<std::string> ReadAtMost(const std::string& file, size_t max_bytes) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> opened(
      file == "-" ? nullptr : std::fopen(file.c_str(), "rb"), std::fclose);
  std::FILE* stream = file == "-" ? stdin : opened.get();
  if (stream == nullptr) return FileError("open", file);
  std::string bytes;
  char block[1 << 16];
  while (!std::feof(stream) && bytes.size() <= max_bytes) {
    bytes.append(block, std::fread(block, 1, sizeof block, stream));
    if (std::ferror(stream)) return FileError("read", file);
  }
  if (bytes.size() <= max_bytes) return bytes;
  return InvalidArgument("the file is larger than the limit of ", max_bytes, " bytes");
}

class Gatherer {
 public:
  explicit Gatherer(const GatherOptions& options) : options_(options) {}

  std::vector<Input> Gather(std::span<const Argument> arguments) && {
    int texts = 0;
    for (const auto& [kind, value] : arguments) {
      if (kind == Argument::Kind::kText) {
        inputs_.push_back({.line = ++texts, .content = value});
        if (!IsUtf8(value)) inputs_.back().status = InvalidArgument("the text is not UTF-8");
      } else {
        AddPath(value);
      }
    }
    return std::move(inputs_);
  }

 private:
  void Fail(const std::string& file, absl::Status status) {
    inputs_.push_back({.file = file, .status = std::move(status)});
  }

  void AddPath(const std::string& path) {
    std::error_code error;
    if (path == "-") {
      if (std::exchange(read_standard_input_, true)) {
        Fail(path, InvalidArgument("standard input can be read only once"));
      } else {
        AddFile(path);
      }
    } else if (fs::is_directory(path, error)) {
      if (!AddFolder(path)) Fail(path, absl::NotFoundError("the folder has no files"));
    } else if (error) {
      Fail(path, absl::NotFoundError(error.message()));
    } else {
      AddFile(path);
    }
  }

  // Returns whether it found anything.
  bool AddFolder(const fs::path& folder) {
    std::error_code error;
    std::vector<fs::directory_entry> entries;
    for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
      if (!it->path().filename().string().starts_with('.')) entries.push_back(*it);
    }
    if (error) Fail(folder, absl::PermissionDeniedError(error.message()));
    bool found = static_cast<bool>(error);
    std::ranges::sort(entries);

    open_folders_.push_back(folder);
    for (const fs::directory_entry& entry : entries) {
      const auto is_entry = [&](const fs::path& other) { return equivalent(entry, other, error); };
      if (!entry.is_directory(error)) {
        if (entry.is_other(error)) continue;  // Reading a pipe could block for ever.
        AddFile(entry.path());
        found = true;
      } else if (!is_entry(options_.skip) && std::ranges::none_of(open_folders_, is_entry)) {
        found |= AddFolder(entry.path());
      }
    }
    open_folders_.pop_back();
    return found;
  }

  void AddFile(const std::string& file) {
    if (options_.lines) {
      if (absl::Status status = AddLines(file); !status.ok()) Fail(file, std::move(status));
    } else if (file != "-") {
      inputs_.push_back({.file = file});
    } else if (absl::StatusOr<std::string> bytes = ReadAtMost(file, kMaxInputBytes); bytes.ok()) {
      inputs_.push_back({.file = file, .content = *std::move(bytes)});
    } else {
      Fail(file, bytes.status());
    }
  }

  absl::Status AddLines(const std::string& file) {
    TESSERA_ASSIGN_OR_RETURN(const std::string bytes,
                             ReadAtMost(file, std::numeric_limits<size_t>::max()));
    TESSERA_ASSIGN_OR_RETURN(std::vector<std::string> lines, DecodeLines(bytes));
    int number = 0;
    for (std::string& line : lines) {
      inputs_.push_back({.file = file, .line = ++number, .content = std::move(line)});
    }
    return absl::OkStatus();
  }

  const GatherOptions& options_;
  std::vector<Input> inputs_;
  std::vector<fs::path> open_folders_;  // A link back to one of them would loop.
  bool read_standard_input_ = false;
};

}  // namespace

std::string Input::Where() const {
  if (is_whole_file()) return file;
  return file.empty() ? Cat("text ", line) : Cat(file, ":", line);
}

absl::StatusOr<std::string> Input::ReadBytes() const {
  TESSERA_RETURN_IF_ERROR(status);
  if (content) return *content;
  return ReadAtMost(file, kMaxInputBytes);
}

absl::StatusOr<std::string> Input::ReadText() const {
  TESSERA_ASSIGN_OR_RETURN(std::string bytes, ReadBytes());
  return is_whole_file() ? DecodeText(bytes) : std::move(bytes);
}

std::vector<Input> GatherInputs(std::span<const Argument> arguments, const GatherOptions& options) {
  return Gatherer(options).Gather(arguments);
}

}  // namespace tessera
