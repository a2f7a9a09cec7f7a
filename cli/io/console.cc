#include "cli/io/console.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "engine/base/status.h"

namespace tessera {
namespace {

constexpr absl::Duration kLogInterval = absl::Seconds(10);

}  // namespace

void Print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

std::string Table(std::span<const std::vector<std::string>> rows) {
  std::vector<int> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max<int>(widths[i], row[i].size());
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      absl::StrAppendFormat(&line, "%-*s  ", widths[i], row[i]);
    absl::StrAppend(&table, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return table;
}

std::string ShellWord(std::string_view word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("/._-:@").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  return Cat("'", absl::StrReplaceAll(AbslView(word), {{"'", R"('\'')"}}), "'");
}

Progress::Progress(size_t total)
    : total_(total),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      start_(absl::Now()),
      next_(start_ + (on_terminal_ ? absl::Seconds(1) : kLogInterval)) {}

void Progress::Hide() {
  if (std::exchange(visible_, false)) std::fputs("\r\x1b[K", stderr);
}

void Progress::Show(size_t done) {
  const absl::Time now = absl::Now();
  if (done == total_ || done == 0 || now < next_) return;
  Hide();
  const absl::Duration left = (now - start_) / static_cast<double>(done) * (total_ - done);
  absl::FPrintF(stderr, "%d of %d done, about %s left%s", done, total_,
                absl::FormatDuration(absl::Ceil(left, absl::Seconds(1))), on_terminal_ ? "" : "\n");
  visible_ = on_terminal_;
  if (!on_terminal_) next_ = now + kLogInterval;
}

}  // namespace tessera
