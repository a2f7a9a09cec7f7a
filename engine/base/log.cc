#include "engine/base/log.h"

#include <cstdio>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace tessera {

void Log(std::string_view message) {
  std::string line;
  for (const char c : message) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&line, "\\x%02x", c);
    } else {
      line += c;
    }
  }
  absl::FPrintF(stderr, "%s\n", line);
}

}  // namespace tessera
