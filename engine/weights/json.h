#pragma once

#include <string_view>

#include "engine/base/status.h"
#include "nlohmann/json_fwd.hpp"

namespace tessera {

// Parses JSON as Python does, since Python writes checkpoints: NaN and Infinity are numbers, and
// the last value of a repeated key wins. Skips a byte order mark and bounds nesting. Takes linear
// time, where ordered_json::parse is quadratic in the number of an object's keys.
absl::Status ParseJson(std::string_view text, nlohmann::ordered_json& out);

}  // namespace tessera
