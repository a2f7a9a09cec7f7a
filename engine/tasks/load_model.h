// The steps of LoadModel, for tools that look at a model's weights.
#pragma once

#include <filesystem>
#include <memory>

#include "engine/tasks/served_model.h"
#include "engine/weights/checkpoint.h"
#include "engine/weights/config.h"

namespace tessera {

// The folder's config.json, unless it is for a kind of model that Tessera cannot run.
absl::StatusOr<Config> ReadModelConfig(const std::filesystem::path& folder);

// Takes all but the weights from `folder`, and uses no cache. The runners' graphs can still read
// their matrices.
absl::StatusOr<std::unique_ptr<ServedModel>> CompileModel(const std::filesystem::path& folder,
                                                          const Checkpoint& weights,
                                                          Backend& backend,
                                                          const LoadOptions& options);

}  // namespace tessera
