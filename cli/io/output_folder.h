#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cli/io/inputs.h"

namespace tessera {

// What is kept of one input.
struct Saved {
  std::string response;  // JSON.
  // Translated or generated text. That of a file's lines goes into one file, line for line.
  std::optional<std::string> text;
  // Other files, by the suffix that they add to the input's name.
  std::vector<std::pair<std::string, std::string>> pictures;
};

// The folder of --output. The results of photos/a.jpg go to photos/a.jpg.json below it, and those
// of the lines of a.txt to a.txt.jsonl. An input outside the working directory is mirrored by its
// absolute path. No file that is an input is ever written.
class OutputFolder {
 public:
  // Results are reused only if they were made with the same `settings`, which is JSON.
  static absl::StatusOr<OutputFolder> Open(const std::filesystem::path& folder,
                                           std::span<const Input> inputs, std::string settings);

  // The response that an earlier run saved, unless the input has changed since. Thread-safe.
  std::optional<std::string> FindResponse(const Input& input) const;

  // Call for every input, in order. `is_last` marks the last of a run of lines from one file.
  absl::Status Save(const Input& input, const absl::StatusOr<Saved>& result, bool is_last);

 private:
  OutputFolder() = default;

  std::filesystem::path PathOf(const Input& input, std::string_view suffix) const;
  std::string FieldsOf(const Input& input) const;
  absl::Status Prepare(const std::filesystem::path& file) const;
  absl::Status Write(const std::filesystem::path& file, std::string_view bytes) const;
  absl::Status SaveLine(const Input& input, const absl::StatusOr<Saved>& result, bool is_last);

  std::filesystem::path folder_;
  std::filesystem::path working_directory_;
  std::string settings_;
  std::set<std::filesystem::path> inputs_;                    // Canonical.
  std::unordered_map<std::string, std::string> saved_lines_;  // FieldsOf to the response.

  // The file whose lines are being saved.
  std::ofstream journal_;
  std::string records_;
  std::optional<std::string> text_;
  int text_lines_ = 0;
};

}  // namespace tessera
