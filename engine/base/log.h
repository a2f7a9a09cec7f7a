#pragma once

#include <string_view>

namespace tessera {

// Writes one line to standard error, with control characters escaped. Thread-safe.
void Log(std::string_view message);

}  // namespace tessera
