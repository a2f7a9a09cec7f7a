// Turns a command's arguments into its inputs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/base/status.h"

namespace tessera {

// A larger file would not fit in a request.
inline constexpr size_t kMaxInputBytes = 64 << 20;

struct Argument {
  enum class Kind : uint8_t { kText, kPath };  // The path "-" is standard input.

  Kind kind = Kind::kText;
  std::string value;
};

struct Input {
  std::string file;  // Empty for a text argument, and "-" for standard input.
  int line = 0;      // From 1 on, for a line of a file or a text argument; 0 for a whole file.
  // A line or an argument, or all the bytes of standard input. Whole files are read later.
  std::optional<std::string> content;
  absl::Status status;  // An error if there is nothing to read.

  bool is_whole_file() const { return line == 0; }
  // The text itself, or the path of a whole file.
  const std::string& name() const { return is_whole_file() ? file : *content; }
  // For messages: a path, "path:line" or "text N".
  std::string Where() const;

  absl::StatusOr<std::string> ReadBytes() const;
  // A whole file goes through DecodeText.
  absl::StatusOr<std::string> ReadText() const;
};

struct GatherOptions {
  bool lines = false;  // Each line of a file is an input.
  // A folder that is not entered on the way through others: the command's own output.
  std::filesystem::path skip;
};

// In the order of the arguments. A folder gives its files at any depth, sorted by path, without
// hidden ones. What cannot be read becomes one input with an error, and the rest go on.
std::vector<Input> GatherInputs(std::span<const Argument> arguments, const GatherOptions& options);

}  // namespace tessera
