#include "engine/text/stop_filter.h"

#include <algorithm>
#include <utility>

namespace tessera {

int StopFilter::Stop::Advance(int length, char next) const {
  while (length > 0 && text[length] != next) length = fallback[length];
  return length + (text[length] == next ? 1 : 0);
}

StopFilter::StopFilter(const std::vector<std::string>& stops) {
  for (const std::string& text : stops) {
    if (text.empty()) continue;
    Stop stop{.text = text, .fallback = std::vector<int>(text.size() + 1)};
    for (size_t i = 1; i < text.size(); ++i) {
      stop.fallback[i + 1] = stop.Advance(stop.fallback[i], text[i]);
    }
    stops_.push_back(std::move(stop));
  }
}

std::string StopFilter::Push(std::string_view text) {
  if (stopped_) return {};
  for (const char byte : text) {
    held_ += byte;
    int completed = 0;
    for (Stop& stop : stops_) {
      stop.matched = stop.Advance(stop.matched, byte);
      if (stop.matched == stop.text.size()) completed = std::max(completed, stop.matched);
    }
    if (completed > 0) {
      stopped_ = true;
      held_.resize(held_.size() - completed);
      return Finish();
    }
  }
  int pending = 0;
  for (const Stop& stop : stops_) pending = std::max(pending, stop.matched);
  std::string released = held_.substr(0, held_.size() - pending);
  held_.erase(0, released.size());
  return released;
}

std::string StopFilter::Finish() {
  for (Stop& stop : stops_) stop.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace tessera
