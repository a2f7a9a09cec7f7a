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
constexpr double kSumsKept = 0.995;
// Anything dearer is put down to the thread having been descheduled.
constexpr double kHighestPrice = 1.5;
constexpr int kMostStepsSincePlain = 32;

// A step's usual time follows a faster one at once, and a slower one, which may be chance, slowly.
absl::Duration Usual(absl::Duration before, absl::Duration time) {
  return std::min(time, before * 1.02);
}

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
    plain_time_ = comparable ? Usual(plain_time_, time) : time;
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
  // An old time, or that of a much larger batch, may allow too much, so it is measured again first.
  const bool known = steps_since_decode_ < kMostStepsSincePlain && decode_rows_ <= 2 * decode_rows;
  return decode_rows == 0 || (known && debt_ <= absl::ZeroDuration());
}

void PrefillAllowance::Record(int decode_rows, int drafts, int waiting, bool read_prompts,
                              absl::Duration time) {
  if (read_prompts) {
    ++steps_since_decode_;
    debt_ += time - decode_time_;
  } else {
    const bool comparable =
        decode_rows == decode_rows_ && drafts == 0 && decode_time_ > absl::ZeroDuration();
    decode_time_ = comparable ? Usual(decode_time_, time) : time;
    decode_rows_ = decode_rows;
    steps_since_decode_ = 0;
  }
  const absl::Duration allowed = decode_time_ * (kPerPrompt * waiting);
  debt_ =
      decode_rows > 0 && waiting > 0 ? std::max(debt_ - allowed, -allowed) : absl::ZeroDuration();
}

}  // namespace tessera
