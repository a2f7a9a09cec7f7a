#include "engine/quantize/quantize.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/quantize/int8_writer.h"
#include "engine/tasks/load_model.h"
#include "engine/weights/formats.h"
#include "engine/weights/int8_format.h"
#include "engine/weights/model_files.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

// Of the float32 size. It leaves room for the header within 27%.
constexpr double kSizeGoal = 0.265;
// In a shorter row, the scale would take much of what rounding saves.
constexpr int64_t kShortestRow = 16;

int64_t StoredBytes(const StoredTensor& tensor) { return tensor.size() * SizeOf(tensor.type); }

// Counters, position ids and GPT-2's causal masks are saved with the weights, but are none.
bool IsWeight(const std::string& name, const StoredTensor& tensor) {
  const bool plain =
      std::ranges::all_of(name, [](char c) { return c >= ' ' && c <= '~' && c != ':'; });
  return plain && tensor.type != StoredType::kOther && !name.ends_with(".attn.bias") &&
         !name.ends_with(".attn.masked_bias");
}

bool AreTied(const StoredTensor& a, const StoredTensor& b) {
  return a.shape.size() >= 2 && a.shape == b.shape && a.type == b.type && a.size() > 0 &&
         std::memcmp(a.data.get(), b.data.get(), StoredBytes(a)) == 0;
}

// Keeps one of each set of equal matrices, rounded as any of them is, unless one stays in float.
Int8Contents MergeTied(const Checkpoint& weights, const Roundings& roundings) {
  Int8Contents contents;
  for (const auto& item : weights) {
    const auto& [name, tensor] = item;
    auto kept = std::ranges::find_if(
        contents.tensors, [&](const auto& other) { return AreTied(item.second, other.second); });
    if (kept == contents.tensors.end()) {
      kept = contents.tensors.insert(item).first;
    } else {
      contents.aliases[name] = kept->first;
    }
    const auto traced = roundings.find(name);
    if (traced != roundings.end() &&
        !(traced->second && contents.roundings.contains(kept->first))) {
      contents.roundings[kept->first] = traced->second;
    }
  }
  return contents;
}

int64_t RoundedBytes(const StoredTensor& tensor, const Rounding& rounding) {
  const int64_t floats = tensor.size() / rounding.columns + std::ssize(rounding.column_scales) +
                         std::ssize(rounding.mean_row);
  return tensor.size() + 4 * floats;
}

int64_t SettingsBytes(const fs::path& folder) {
  int64_t bytes = 0;
  std::error_code ignored;  // Copying the file reports it.
  for (const std::string& name : SettingsFilesIn(folder))
    bytes += fs::file_size(folder / name, ignored);
  return bytes;
}

// The engine keeps the other matrices in float, so rounding one is a loss of its own. The largest,
// which are the embedding tables, are rounded until the folder is small enough.
QuantizedSizes RoundUntraced(Int8Contents& contents, int64_t settings_bytes) {
  QuantizedSizes sizes;
  int64_t bytes = settings_bytes;
  std::vector<const Checkpoint::value_type*> matrices;
  for (const auto& item : contents.tensors) {
    const auto& [name, tensor] = item;
    sizes.float32_bytes += 4 * tensor.size();
    const auto traced = contents.roundings.find(name);
    if (traced == contents.roundings.end()) {
      bytes += StoredBytes(tensor);
      if (tensor.shape.size() >= 2 && tensor.size() > 0) matrices.push_back(&item);
    } else if (traced->second) {
      bytes += RoundedBytes(tensor, *traced->second);
    } else {
      sizes.kept_bytes += StoredBytes(tensor);
      bytes += tensor.size();  // Its further bytes do not count against the goal.
    }
  }
  std::ranges::stable_sort(matrices, std::greater(),
                           [](const auto* item) { return item->second.size(); });
  for (const auto* item : matrices) {
    const auto& [name, tensor] = *item;
    const bool is_convolution = tensor.shape.size() == 4;
    const int64_t columns = is_convolution ? tensor.size() / tensor.shape[0] : tensor.shape.back();
    // Small tables, such as those of positions and biases, are sensitive and save next to nothing.
    const bool worthwhile = 4 * tensor.size() >= sizes.float32_bytes / 500;
    if (bytes <= kSizeGoal * sizes.float32_bytes || !worthwhile) break;
    if (columns < kShortestRow || !std::in_range<int>(columns)) continue;
    const Rounding rounding = {.columns = static_cast<int>(columns)};
    bytes += RoundedBytes(tensor, rounding) - StoredBytes(tensor);
    contents.roundings[name] = rounding;
  }
  return sizes;
}

// No file gets its name until all are complete, and the weights get theirs last.
absl::StatusOr<int64_t> WriteFiles(const fs::path& source, const Fingerprint& source_files,
                                   const Int8Contents& contents, const fs::path& folder,
                                   Backend& backend) {
  std::vector<std::string> names = SettingsFilesIn(source);
  std::vector<PendingFile> files;
  for (const std::string& name : names) {
    TESSERA_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(source / name));
    TESSERA_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(folder / name));
    TESSERA_RETURN_IF_ERROR(files.emplace_back(std::move(file)).Write(0, bytes));
  }
  TESSERA_ASSIGN_OR_RETURN(PendingFile weights,
                           PendingFile::Create(folder / names.emplace_back(kInt8File)));
  TESSERA_ASSIGN_OR_RETURN(const int64_t size, WriteInt8File(contents, weights, backend));
  TESSERA_RETURN_IF_ERROR(weights.Sync());
  files.push_back(std::move(weights));
  TESSERA_RETURN_IF_ERROR(CheckUnchanged(source, source_files));
  if (IsFile(folder / "config.json")) return CheckQuantizeTarget(folder);  // Another run was first.

  absl::Status status;
  for (size_t i = 0; i < files.size() && status.ok(); ++i) status = files[i].Publish();
  if (status.ok()) return size;
  std::error_code ignored;
  for (const std::string& name : names) fs::remove(folder / name, ignored);
  return status;
}

}  // namespace

absl::Status CheckQuantizeTarget(const fs::path& folder) {
  std::error_code ignored;
  if (folder.empty()) return InvalidArgument("the folder's name is empty");
  if (!fs::exists(folder, ignored)) return absl::OkStatus();
  if (!fs::is_directory(folder, ignored))
    return InvalidArgument(folder.string(), " is not a folder");
  if (fs::is_empty(folder, ignored)) return absl::OkStatus();
  return absl::AlreadyExistsError(
      Cat(folder.string(), " is not empty; name a new or empty folder"));
}

absl::StatusOr<QuantizedSizes> QuantizeModel(const fs::path& source, const fs::path& folder,
                                             Backend& backend) {
  TESSERA_RETURN_IF_ERROR(CheckQuantizeTarget(folder));
  TESSERA_RETURN_IF_ERROR(ReadModelConfig(source).status());
  TESSERA_ASSIGN_OR_RETURN(const Fingerprint source_files, FingerprintModel(source));
  TESSERA_ASSIGN_OR_RETURN(Checkpoint weights, OpenCheckpoint(source));
  if (HasRoundedTensors(weights)) return InvalidArgument(source.string(), " is quantized already");
  std::erase_if(weights, [](const auto& item) { return !IsWeight(item.first, item.second); });
  TESSERA_ASSIGN_OR_RETURN(const Roundings roundings, TraceRoundings(source, weights, backend));
  Int8Contents contents = MergeTied(weights, roundings);
  QuantizedSizes sizes = RoundUntraced(contents, SettingsBytes(source));

  std::error_code error;
  const bool created = fs::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), Cat("cannot create ", folder.string()));
  const absl::StatusOr<int64_t> size = WriteFiles(source, source_files, contents, folder, backend);
  if (!size.ok() && created) fs::remove(folder, error);
  TESSERA_ASSIGN_OR_RETURN(sizes.file_bytes, size);
  return sizes;
}

}  // namespace tessera
