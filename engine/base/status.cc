#include "engine/base/status.h"

#include <cstdlib>

#include "engine/base/log.h"

namespace tessera {

void internal::CheckFailed(const char* condition, const char* file, int line) {
  Log(Cat(file, ":", line, ": broken invariant: ", condition));
  std::abort();
}

absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), Cat(context, ": ", status.message())};
}

}  // namespace tessera
