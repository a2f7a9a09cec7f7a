#include <utility>
#include <variant>

#include "engine/base/overloaded.h"
#include "engine/models/model.h"
#include "engine/tasks/served_model.h"
#include "engine/tasks/text_tasks.h"
#include "engine/tasks/vision_tasks.h"

namespace tessera {

absl::StatusOr<std::unique_ptr<ServedModel>> LoadModel(const std::filesystem::path& folder,
                                                       Backend& backend,
                                                       const LoadOptions& options) {
  TESSERA_ASSIGN_OR_RETURN(const Config config, Config::Load(folder / "config.json"));
  TESSERA_ASSIGN_OR_RETURN(const std::string name, FindArchitecture(config));
  // Such a checkpoint's tensors mean nothing without their scales.
  if (config.Has("quantization_config")) config.Refuse("quantization_config");
  TESSERA_RETURN_IF_ERROR(config.status());
  TESSERA_ASSIGN_OR_RETURN(const Checkpoint weights, OpenCheckpoint(folder));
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

}  // namespace tessera
