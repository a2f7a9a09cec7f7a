#pragma once

#include <optional>
#include <string_view>

#include "engine/graph/ops.h"
#include "engine/weights/config.h"

namespace tessera {

// By transformers' name for it, such as "gelu_new".
std::optional<Activation> ActivationNamed(std::string_view name);
// The activation that `key` names. One that is not implemented is refused in `config`.
Activation ReadActivation(const Config& config, std::string_view key, std::string_view fallback);

}  // namespace tessera
