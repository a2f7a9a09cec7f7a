#pragma once

#include <cstdint>
#include <cstdio>
#include <string>

#include "absl/time/time.h"

namespace tessera {

// Shows a download: redrawn in place on a terminal, and as a line every few seconds elsewhere.
class ProgressBar {
 public:
  // Silent if `out` is null. `done` bytes are there already.
  ProgressBar(std::FILE* out, std::string title, int64_t done, int64_t total);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void Update(int64_t done);

 private:
  void Draw();

  std::FILE* out_;
  bool is_terminal_;
  std::string title_;
  int64_t done_at_start_;
  int64_t done_;
  int64_t total_;
  absl::Time started_;
  absl::Time drawn_;
};

}  // namespace tessera
