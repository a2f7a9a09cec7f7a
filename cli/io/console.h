// Results go to standard output, and everything else to standard error.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace tessera {

// Flushes, so that a pipe sees each result as it comes.
void Print(std::string_view text);

// Lines with their columns aligned.
std::string Table(std::span<const std::vector<std::string>> rows);

// `word` as a POSIX shell would need it typed.
std::string ShellWord(std::string_view word);

// A count of what is done: a line that is redrawn on a terminal, and a line every ten seconds in a
// log. Short runs show nothing.
class Progress {
 public:
  explicit Progress(size_t total);
  ~Progress() { Hide(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  // Call before printing anything else.
  void Hide();
  void Show(size_t done);

 private:
  const size_t total_;
  const bool on_terminal_;
  const absl::Time start_;
  absl::Time next_;
  bool visible_ = false;
};

}  // namespace tessera
