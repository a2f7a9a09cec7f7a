#include "cli/io/output_folder.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "absl/strings/str_split.h"
#include "cli/io/records.h"
#include "engine/weights/files.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

bool IsOnDisk(const Input& input) { return !input.file.empty() && input.file != "-"; }

fs::path Canonical(const fs::path& path) {
  std::error_code ignored;
  return weakly_canonical(absolute(path, ignored), ignored);
}

}  // namespace

absl::StatusOr<OutputFolder> OutputFolder::Open(const fs::path& folder,
                                                std::span<const Input> inputs,
                                                std::string settings) {
  OutputFolder output;
  std::error_code error;
  output.working_directory_ = fs::current_path(error);
  if (!error) create_directories(folder, error);
  if (error)
    return InvalidArgument("--output: cannot make ", folder.string(), ": ", error.message());
  output.folder_ = folder;
  output.settings_ = std::move(settings);

  const std::string end_of_fields = Cat(",\"settings\":", output.settings_, ",");
  for (const Input& input : inputs) {
    if (input.line > 1) continue;
    if (IsOnDisk(input)) output.inputs_.insert(Canonical(input.file));
    if (input.is_whole_file()) continue;
    const std::string saved = ReadFile(output.PathOf(input, ".jsonl")).value_or("");
    for (const absl::string_view record : absl::StrSplit(saved, '\n')) {
      const size_t end = record.find(end_of_fields);
      if (end == absl::string_view::npos) continue;
      const size_t response = end + end_of_fields.size();
      output.saved_lines_[std::string(record.substr(1, response - 2))] =
          Cat("{", record.substr(response));
    }
  }
  return output;
}

std::optional<std::string> OutputFolder::FindResponse(const Input& input) const {
  if (!input.is_whole_file()) {
    const auto saved = saved_lines_.find(FieldsOf(input));
    return saved != saved_lines_.end() ? std::optional(saved->second) : std::nullopt;
  }
  if (!IsFile(input.file) || !IsOnDisk(input)) return std::nullopt;
  const std::string record = ReadFile(PathOf(input, ".json")).value_or("");
  const std::string start = Cat("{", FieldsOf(input), ",");
  if (!record.starts_with(start)) return std::nullopt;
  return Cat("{", record.substr(start.size(), record.rfind('}') + 1 - start.size()));
}

absl::Status OutputFolder::Save(const Input& input, const absl::StatusOr<Saved>& result,
                                bool is_last) {
  if (!input.is_whole_file()) return SaveLine(input, result, is_last);
  if (!result.ok()) return absl::OkStatus();
  if (result->text) TESSERA_RETURN_IF_ERROR(Write(PathOf(input, ""), *result->text + "\n"));
  for (const auto& [suffix, bytes] : result->pictures) {
    TESSERA_RETURN_IF_ERROR(Write(PathOf(input, suffix), bytes));
  }
  return Write(PathOf(input, ".json"), Record(FieldsOf(input), result->response) + "\n");
}

// New records are appended at once, so that an interrupted run loses none. After the last line, the
// file is written again, with one record per line and in order.
absl::Status OutputFolder::SaveLine(const Input& input, const absl::StatusOr<Saved>& result,
                                    bool is_last) {
  const fs::path file = PathOf(input, ".jsonl");
  if (input.line == 1) {
    journal_.close();
    records_.clear();
    text_.reset();
    text_lines_ = 0;
    if (Prepare(file).ok()) journal_.open(file, std::ios::app);  // Or else Write reports it.
  }
  const std::string fields = FieldsOf(input);
  const std::string record =
      (result.ok() ? Record(fields, result->response) : ErrorRecord(input, result.status())) + "\n";
  records_ += record;
  if (result.ok() && !saved_lines_.contains(fields)) journal_ << record << std::flush;
  if (result.ok() && result->text) {
    if (!text_) text_.emplace();
    text_->append(input.line - 1 - text_lines_, '\n');  // A line that failed stays blank.
    *text_ += *result->text + "\n";
    text_lines_ = input.line;
  }
  if (!is_last) return absl::OkStatus();
  TESSERA_RETURN_IF_ERROR(Write(file, records_));
  if (!text_) return absl::OkStatus();
  return Write(PathOf(input, ""), text_->append(input.line - text_lines_, '\n'));
}

fs::path OutputFolder::PathOf(const Input& input, std::string_view suffix) const {
  fs::path mirrored = input.file.empty() ? "arguments" : "stdin";
  if (IsOnDisk(input)) {
    const fs::path absolute = (working_directory_ / input.file).lexically_normal();
    mirrored = absolute.lexically_relative(working_directory_);
    if (*mirrored.begin() == "..") mirrored = absolute.relative_path();
  }
  return (folder_ / mirrored).concat(suffix);
}

std::string OutputFolder::FieldsOf(const Input& input) const {
  std::string fields = InputFields(input);
  if (input.is_whole_file() && IsOnDisk(input)) {
    std::error_code ignored;
    const uintmax_t size = fs::file_size(input.file, ignored);
    const auto changed = std::chrono::file_clock::to_sys(fs::last_write_time(input.file, ignored));
    fields += Cat(R"(,"stamp":")", size, "@", changed.time_since_epoch().count(), "\"");
  }
  return Cat(fields, ",\"settings\":", settings_);
}

absl::Status OutputFolder::Prepare(const fs::path& file) const {
  if (inputs_.contains(Canonical(file))) {
    return InvalidArgument("--output would overwrite the input ", file.string(),
                           "; choose another folder");
  }
  std::error_code reported_by_open;
  create_directories(file.parent_path(), reported_by_open);
  return absl::OkStatus();
}

// An interrupted run leaves whole files only, and a file that is already right keeps its date.
absl::Status OutputFolder::Write(const fs::path& file, std::string_view bytes) const {
  TESSERA_RETURN_IF_ERROR(Prepare(file));
  if (const absl::StatusOr<std::string> old = ReadFile(file); old.ok() && *old == bytes) {
    return absl::OkStatus();
  }
  const fs::path partial = file.parent_path() / Cat(".tessera-", getpid());
  std::ofstream stream(partial, std::ios::binary);
  stream << bytes;
  stream.close();
  if (stream && std::rename(partial.c_str(), file.c_str()) == 0) return absl::OkStatus();
  const absl::Status status = FileError("write", file);
  std::remove(partial.c_str());
  return status;
}

}  // namespace tessera
