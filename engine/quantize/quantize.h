#pragma once

#include <cstdint>
#include <filesystem>

#include "engine/backend/backend.h"

namespace tessera {

struct QuantizedSizes {
  int64_t float32_bytes = 0;  // Of the model's weights, tied ones counted once.
  int64_t file_bytes = 0;     // Of the weight file that was written.
  int64_t kept_bytes = 0;     // Its share for the products that stay in float.
};

// Whether `folder` is missing or empty.
absl::Status CheckQuantizeTarget(const std::filesystem::path& folder);

// Writes the model in `source` to `folder` with int8 weights, as docs/storage.md describes. After
// an error, `folder` is as it was.
absl::StatusOr<QuantizedSizes> QuantizeModel(const std::filesystem::path& source,
                                             const std::filesystem::path& folder, Backend& backend);

}  // namespace tessera
