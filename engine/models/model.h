// From a checkpoint to the graphs of its architecture.
#pragma once

#include <string>
#include <variant>

#include "engine/base/status.h"
#include "engine/models/text_model.h"
#include "engine/models/vision_model.h"
#include "engine/weights/checkpoint.h"
#include "engine/weights/config.h"

namespace tessera {

// The graphs keep the weights that they read alive.
using Model = std::variant<TextClassifier, LanguageModel, VisionModel>;

// The first of the config's `architectures` that is implemented. The error lists all that are.
absl::StatusOr<std::string> FindArchitecture(const Config& config);
absl::StatusOr<Model> BuildModel(const Config& config, const Checkpoint& weights);

}  // namespace tessera
