#pragma once

#include <cstddef>
#include <memory>

#include "engine/weights/files.h"

namespace tessera {

inline constexpr size_t kHugePage = size_t{2} << 20U;

// Maps the first `size` bytes of a file, opened read-only, from the start of a huge page. Deleting
// or replacing a mapped file is harmless, but writing into it is not. So the mapping holds a lease,
// where the system grants one: a writer is kept waiting while the bytes move to private memory.
absl::StatusOr<std::shared_ptr<const std::byte>> MapSteadily(OpenFile file, size_t size);

}  // namespace tessera
