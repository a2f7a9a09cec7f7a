// Each compiles a text model's graphs and serves them. `config` is the folder's config.json, and
// `architecture` the name that ModelInfo reports.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "engine/models/text_model.h"
#include "engine/tasks/served_model.h"

namespace tessera {

absl::StatusOr<std::unique_ptr<ServedModel>> LoadTextClassifier(
    TextClassifier model, std::string architecture, const Config& config,
    const std::filesystem::path& folder, Backend& backend, const LoadOptions& options);

absl::StatusOr<std::unique_ptr<ServedModel>> LoadLanguageModel(
    LanguageModel model, std::string architecture, const Config& config,
    const std::filesystem::path& folder, Backend& backend, const LoadOptions& options);

}  // namespace tessera
