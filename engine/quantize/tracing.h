// Finds out how the engine rounds each of a checkpoint's tensors, by watching the matrices of the
// compiled graphs read them. No architecture has to say it a second time.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/weights/checkpoint.h"

namespace tessera {

// What happens to a tensor before its rows are rounded, in this order.
struct Rounding {
  int columns = 0;
  bool transposed = false;
  int interleave = 1;                // As in Matrix::TransposeWithinRows.
  std::vector<float> mean_row;       // Subtracted, if there is one.
  std::vector<float> column_scales;  // Divided by, if there are any.
  bool rotated = true;
};

// By tensor. An empty value means a product in float. Tensors that are no product's weight as they
// stand, such as tables and the factors of merged maps, are not listed.
using Roundings = std::map<std::string, std::optional<Rounding>, std::less<>>;

// Loads the model in `folder` with these weights, in int8.
absl::StatusOr<Roundings> TraceRoundings(const std::filesystem::path& folder,
                                         const Checkpoint& weights, Backend& backend);

}  // namespace tessera
