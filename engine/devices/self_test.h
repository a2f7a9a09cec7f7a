// Checks a device's kernels before anything is served from it.
#pragma once

#include <string>
#include <vector>

#include "engine/backend/backend.h"

namespace tessera {

// Runs every kind of kernel on small seeded graphs, in float32 and int8, and compares each result
// with that of the CPU back end's portable path. Returns the names of the checks, all of which
// passed, or an error that names the first kernel to disagree.
absl::StatusOr<std::vector<std::string>> SelfTest(Backend& backend);

}  // namespace tessera
