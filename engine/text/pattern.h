#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/base/status.h"

struct pcre2_real_code_8;

namespace tessera {

class Config;

// A string or regular expression to look for in valid UTF-8. Copies are cheap. Thread-safe.
class Pattern {
 public:
  // In the dialect of tokenizer.json, which is Oniguruma's.
  static absl::StatusOr<Pattern> Regex(std::string_view expression);
  // Reads `pattern` from a step of tokenizer.json, and records any error there.
  static Pattern FromConfig(const Config& step);

  // Covers the text, in order, with the matches and the non-empty gaps between them.
  absl::Status Scan(std::string_view text,
                    absl::FunctionRef<absl::Status(std::string_view, bool matched)> visit) const;
  absl::Status ReplaceAll(std::string& text, std::string_view replacement) const;

 private:
  static absl::StatusOr<Pattern> Compile(std::string_view expression, uint32_t options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace tessera
