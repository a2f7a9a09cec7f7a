// Finds where two back ends part ways.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/runtime/runner.h"

namespace tessera {

struct NodeDifference {
  std::string node;  // Such as "%12 Linear encoder.layer.0.output".
  // The largest difference over the largest reference magnitude. Infinite for a NaN.
  float relative_error = 0;
};

// Runs `items` ([item][input]) on both back ends, and compares the float result of each node.
// Errors carry over to later nodes, so look at the first large one. If the graph uses caches, each
// item starts with empty ones, and must write all that it reads.
absl::StatusOr<std::vector<NodeDifference>> CompareBackends(
    const Graph& graph, std::span<const std::vector<HostTensor>> items, Backend& reference,
    Backend& candidate, const CompileOptions& options);

}  // namespace tessera
