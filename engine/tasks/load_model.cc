#include "engine/tasks/load_model.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/time/clock.h"
#include "engine/base/overloaded.h"
#include "engine/models/model.h"
#include "engine/runtime/runner.h"
#include "engine/tasks/text_tasks.h"
#include "engine/tasks/vision_tasks.h"
#include "engine/weights/int8_format.h"
#include "engine/weights/model_files.h"
#include "engine/weights/weight_cache.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

using Loaded = absl::StatusOr<std::unique_ptr<ServedModel>>;

// Loads one state of a folder's files, and fails with kAborted if they leave it.
class Loader {
 public:
  Loader(const fs::path& folder, Fingerprint files, Backend& backend, const LoadOptions& options)
      : folder_(folder), files_(std::move(files)), backend_(backend), options_(options) {}

  Loaded Load() const {
    WeightTape* tape = backend_.weight_tape();
    if (tape == nullptr || options_.cache_folder.empty() || options_.cache_bytes == 0) {
      return Compile();
    }
    const WeightCache cache(options_.cache_folder, options_.cache_bytes);
    const CompileOptions& compile = options_.compile;
    const std::string key = Cat(files_.digest, "-", tape->packing(),
                                compile.precision == Precision::kInt8 ? "-int8" : "-float32",
                                compile.optimize ? "" : "-plain");
    if (Loaded warm = Replay(*tape, cache, key); warm.ok()) return warm;

    absl::SleepFor(std::min(files_.settled - absl::Now(), absl::Seconds(2)));
    tape->Record();
    Loaded cold = Compile();
    const std::vector<Blob> blobs = tape->Stop();
    if (!cold.ok()) return cold;
    if (const absl::Status saved = cache.Save(key, blobs); !saved.ok()) {
      if (options_.report) options_.report(Cat("packed weights are not cached: ", saved.message()));
      return cold;
    }
    // Mapped, the weights are shared with other processes, and unused rows take no memory.
    Loaded warm = Replay(*tape, cache, key);
    return warm.ok() ? std::move(warm) : std::move(cold);
  }

 private:
  Loaded Replay(WeightTape& tape, const WeightCache& cache, const std::string& key) const {
    std::optional<std::vector<Blob>> blobs = cache.Find(key);
    if (!blobs) return absl::NotFoundError("the weights are not cached");
    tape.Replay(*std::move(blobs));
    Loaded model = Compile();
    if (!tape.Stop().empty()) return absl::DataLossError("the cached weights were not all used");
    return model;
  }

  Loaded Compile() const {
    TESSERA_ASSIGN_OR_RETURN(const Checkpoint weights, OpenCheckpoint(folder_));
    TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<ServedModel> model,
                             CompileModel(folder_, weights, backend_, options_));
    TESSERA_RETURN_IF_ERROR(CheckUnchanged(folder_, files_));
    for (const auto& [name, runner] : model->runners()) runner->ForgetWeights();
    return model;
  }

  const fs::path& folder_;
  Fingerprint files_;
  Backend& backend_;
  const LoadOptions& options_;
};

}  // namespace

absl::StatusOr<Config> ReadModelConfig(const fs::path& folder) {
  TESSERA_ASSIGN_OR_RETURN(Config config, Config::Load(folder / "config.json"));
  TESSERA_RETURN_IF_ERROR(FindArchitecture(config).status());
  // Such a checkpoint's tensors mean nothing without their scales.
  if (config.Has("quantization_config")) config.Refuse("quantization_config");
  TESSERA_RETURN_IF_ERROR(config.status());
  return config;
}

Loaded CompileModel(const fs::path& folder, const Checkpoint& weights, Backend& backend,
                    const LoadOptions& options) {
  if (options.compile.precision == Precision::kFloat32 && HasRoundedTensors(weights)) {
    return InvalidArgument("the precision is float32, but ", folder.string(),
                           " holds int8 weights; use the model that it was quantized from");
  }
  TESSERA_ASSIGN_OR_RETURN(const Config config, ReadModelConfig(folder));
  TESSERA_ASSIGN_OR_RETURN(const std::string name, FindArchitecture(config));
  TESSERA_ASSIGN_OR_RETURN(Model model, BuildModel(config, weights));
  return std::visit(
      Overloaded{
          [&](TextClassifier& built) {
            return LoadTextClassifier(std::move(built), name, config, folder, backend, options);
          },
          [&](LanguageModel& built) {
            return LoadLanguageModel(std::move(built), name, config, folder, backend, options);
          },
          [&](VisionModel& built) {
            return LoadVisionTask(std::move(built), name, config, folder, backend, options);
          }},
      model);
}

Loaded LoadModel(const fs::path& folder, Backend& backend, const LoadOptions& options) {
  TESSERA_RETURN_IF_ERROR(ReadModelConfig(folder).status());  // Its faults say the most.
  TESSERA_ASSIGN_OR_RETURN(Fingerprint files, FingerprintModel(folder));
  return Loader(folder, std::move(files), backend, options).Load();
}

}  // namespace tessera
