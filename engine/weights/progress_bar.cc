#include "engine/weights/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace tessera {
namespace {

constexpr int kBarWidth = 20;

// A line that wraps cannot be redrawn, so it loses its start.
std::string FitToTerminal(const std::string& line, std::FILE* terminal) {
  winsize window = {};
  ioctl(fileno(terminal), TIOCGWINSZ, &window);
  const size_t room = (window.ws_col > 0 ? window.ws_col : 80) - 1;
  return line.substr(line.size() - std::min(line.size(), room));
}

}  // namespace

ProgressBar::ProgressBar(std::FILE* out, std::string title, int64_t done, int64_t total)
    : out_(out),
      is_terminal_(out != nullptr && isatty(fileno(out))),
      title_(std::move(title)),
      done_at_start_(done),
      done_(done),
      total_(total),
      started_(absl::Now()) {
  Draw();
}

ProgressBar::~ProgressBar() {
  Draw();
  if (is_terminal_) std::fputc('\n', out_);
}

void ProgressBar::Update(int64_t done) {
  done_ = done;
  if (absl::Now() - drawn_ >= absl::Seconds(is_terminal_ ? 0.1 : 5.0)) Draw();
}

void ProgressBar::Draw() {
  drawn_ = absl::Now();
  if (out_ == nullptr) return;
  const double share = total_ > 0 ? static_cast<double>(done_) / total_ : 1;
  const double seconds = std::max(absl::ToDoubleSeconds(drawn_ - started_), 1e-3);
  const double rate = std::max<int64_t>(done_ - done_at_start_, 0) / seconds;
  const std::string figures = absl::StrFormat(
      "%3d%% of %.1f MB, %.1f MB/s", static_cast<int>(100 * share), total_ / 1e6, rate / 1e6);
  if (is_terminal_) {
    const std::string bar(static_cast<size_t>(share * kBarWidth), '#');
    const std::string line = absl::StrFormat("%s [%-*s] %s", title_, kBarWidth, bar, figures);
    absl::FPrintF(out_, "\r%s\033[K", FitToTerminal(line, out_));
  } else {
    absl::FPrintF(out_, "Downloading %s: %s\n", title_, figures);
  }
  std::fflush(out_);
}

}  // namespace tessera
