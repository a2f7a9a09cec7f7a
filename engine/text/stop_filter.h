#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tessera {

// Ends a stream of text just before the first stop string to be completed, however the text is
// divided. Takes constant time per byte and stop string. Valid UTF-8 in gives valid UTF-8 out.
class StopFilter {
 public:
  // Empty strings are ignored.
  explicit StopFilter(const std::vector<std::string>& stops);

  // The text that can no longer be part of a stop string. Nothing once stopped.
  std::string Push(std::string_view text);
  // What was held back as the possible start of a stop string.
  std::string Finish();
  bool stopped() const { return stopped_; }

 private:
  // A Knuth-Morris-Pratt matcher.
  struct Stop {
    std::string text;
    std::vector<int> fallback;  // By matched length, the longest proper prefix that also matches.
    int matched = 0;

    int Advance(int length, char next) const;
  };

  std::vector<Stop> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace tessera
