#pragma once

#include <filesystem>
#include <memory>

#include "engine/models/vision_model.h"
#include "engine/tasks/served_model.h"
#include "engine/weights/config.h"

namespace tessera {

// Compiles a vision model's graphs and serves them as the task that its kind implies. `config` is
// the folder's config.json, and `architecture` the name that ModelInfo reports.
absl::StatusOr<std::unique_ptr<ServedModel>> LoadVisionTask(
    VisionModel model, std::string architecture, const Config& config,
    const std::filesystem::path& folder, Backend& backend, const LoadOptions& options);

}  // namespace tessera
