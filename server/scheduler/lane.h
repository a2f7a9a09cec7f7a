#pragma once

#include <algorithm>
#include <utility>

#include "absl/time/time.h"

namespace tessera {

// The calls for one runner or decoder, and how they are packed into batches. Belongs to the
// device's thread.
class Lane {
 public:
  virtual ~Lane() = default;

  // Ends what is cancelled or late, and frees what that held. Returns whether any call is left.
  virtual bool Sweep(absl::Time now) = 0;
  // Follows Sweep. Starts or resumes one batch, and pauses it at the first chance after `until`.
  // Returns false if all its work has to wait for KV pages.
  virtual bool Work(absl::Time until) = 0;
  // Tells the model's observer what has changed, also by the work of other lanes.
  virtual void Report() {}
  // Gives memory back. Only when no call is left.
  virtual void Trim() = 0;
};

// How fast the device runs a graph, in units of Runner::Cost.
class Pace {
 public:
  explicit Pace(absl::Duration step_time) : step_time_(step_time) {}

  double CostIn(absl::Duration time) const { return per_second_ * absl::ToDoubleSeconds(time); }
  double step_cost() const { return CostIn(step_time_); }

  // A small batch is slow for its cost, as it waits for the weights. So only a batch that took too
  // long lowers the estimate, and by at most half, in case the thread was merely descheduled.
  void Record(double cost, absl::Duration time) {
    const double measured = cost / std::max(absl::ToDoubleSeconds(time), 1e-6);
    if (std::exchange(is_guess_, false)) {
      per_second_ = measured;
    } else if (measured > per_second_ || time > step_time_) {
      per_second_ = std::max(measured, per_second_ / 2);
    }
  }

 private:
  absl::Duration step_time_;
  double per_second_ = 1e10;  // About one slow core.
  bool is_guess_ = true;
};

}  // namespace tessera
