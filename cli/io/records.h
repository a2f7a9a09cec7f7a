// The lines that --json prints and --output saves: one JSON object per input.
#pragma once

#include <string>
#include <string_view>

#include "cli/io/inputs.h"

namespace tessera {

// Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view text);

// The fields that identify an input, as `"input":"a.jpg"`. A line also has its `file` and `line`.
std::string InputFields(const Input& input);

// `fields` come first, then those of `object`, which is JSON and not empty.
std::string Record(std::string_view fields, std::string_view object);
std::string ErrorRecord(const Input& input, const absl::Status& status);

}  // namespace tessera
