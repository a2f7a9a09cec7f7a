// Text files as people save them: UTF-8, with or without a byte order mark, with any line ends.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/base/status.h"

namespace tessera {

bool IsUtf8(std::string_view text);

// A file's text, with "\n" between its lines and none after the last. The error for another
// encoding names the first line that shows it.
absl::StatusOr<std::string> DecodeText(std::string_view bytes);

// The lines of a file, up to the last one that is not blank.
absl::StatusOr<std::vector<std::string>> DecodeLines(std::string_view bytes);

}  // namespace tessera
