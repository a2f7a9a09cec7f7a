#include "server/scheduler/step_timing.h"

#include <algorithm>
#include <bit>

namespace tessera {
namespace {

// Until it is measured, a step is taken to wait for its weights as long as this many rows take.
// That belief is worth a few drafts.
constexpr double kUsualWaitRows = 3;
constexpr double kUsualWeight = 4;
// Measurements fade with every step, so a price that has stopped all drafting is tried again.
constexpr double kSumsKept = 0.98;
// Anything dearer is put down to the thread having been descheduled.
constexpr double kHighestPrice = 1.5;
constexpr int kMostStepsSincePlain = 32;

int SizeClass(int rows) { return std::bit_width<unsigned>(std::min(rows, 256)); }

}  // namespace

double DraftPrice::For(int rows) const {
  const Sums& sums = sums_[SizeClass(rows)];
  const double usual = rows / (rows + kUsualWaitRows);
  return (sums.added + kUsualWeight * usual) / (sums.drafts + kUsualWeight);
}

bool DraftPrice::NeedsPlainStep() const { return steps_since_plain_ >= kMostStepsSincePlain; }

void DraftPrice::Record(int rows, int drafts, absl::Duration time) {
  Sums& sums = sums_[SizeClass(rows)];
  sums = {sums.added * kSumsKept, sums.drafts * kSumsKept};
  const bool comparable = rows == plain_rows_ && plain_time_ > absl::ZeroDuration();
  if (drafts == 0) {
    // One slow step must not make drafts look free.
    plain_time_ = comparable ? std::min(time, plain_time_ * 1.05) : time;
    plain_rows_ = rows;
    steps_since_plain_ = 0;
    return;
  }
  ++steps_since_plain_;
  if (!comparable) return;
  const double added = (absl::FDivDuration(time, plain_time_) - 1) * rows;
  sums.added += std::clamp(added, 0.0, kHighestPrice * drafts);
  sums.drafts += drafts;
}

bool PrefillAllowance::AllowsPrefill(int decode_rows) const {
  // The time of a much larger batch would allow too much, so it is measured again first.
  return decode_rows == 0 || (debt_ <= absl::ZeroDuration() && decode_rows_ <= 2 * decode_rows);
}

void PrefillAllowance::Record(int decode_rows, int waiting, bool read_prompts,
                              absl::Duration time) {
  if (!read_prompts) {
    decode_rows_ = decode_rows;
    decode_time_ = time;
  }
  const absl::Duration allowed = decode_time_ * (1 + kPerPrompt * waiting);
  const bool competed = decode_rows > 0 && waiting > 0;
  debt_ = competed ? std::max(debt_ + time - allowed, -allowed) : absl::ZeroDuration();
}

}  // namespace tessera
