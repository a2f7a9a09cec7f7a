#pragma once

#include <map>
#include <string>

#include "engine/quantize/tracing.h"
#include "engine/weights/pending_file.h"

namespace tessera {

// The contents of a file in the format of int8_format.h.
struct Int8Contents {
  Checkpoint tensors;
  Roundings roundings;                         // Tensors without one are stored as they are.
  std::map<std::string, std::string> aliases;  // Further names for those tensors.
};

// Rounds on the back end's threads, a tensor at a time. Returns the file's size.
absl::StatusOr<int64_t> WriteInt8File(const Int8Contents& contents, const PendingFile& file,
                                      Backend& backend);

}  // namespace tessera
