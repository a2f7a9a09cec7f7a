// What a decoder's measured step times say about the next step.
#pragma once

#include <array>

#include "absl/time/time.h"

namespace tessera {

// What a draft token costs. A small batch waits for the weights, so a row more is nearly free; in a
// large one, it takes as long as any other. Steps count only if they read no prompt, and their
// `rows` leave out the drafts.
class DraftPrice {
 public:
  // As in DraftTerms.
  double For(int rows) const;
  // Whether the next step should go without drafts, to have something to compare with.
  bool NeedsPlainStep() const;
  void Record(int rows, int drafts, absl::Duration time);

 private:
  // The time that drafts have added, in units of a plain row's, and their number.
  struct Sums {
    double added = 0;
    double drafts = 0;
  };

  std::array<Sums, 10> sums_;  // By the rows' power of two.
  int plain_rows_ = 0;
  absl::Duration plain_time_;
  int steps_since_plain_ = 0;
};

// Keeps prompts from slowing the running sequences by more than their allowance. Prompt rows are
// planned by an estimate; time taken beyond the allowance is made up in steps that only decode.
class PrefillAllowance {
 public:
  // Each prompt may add this many times what decoding takes, so that running sequences keep over
  // a third of their pace beside one long prompt, though it also empties the processor's caches.
  static constexpr double kPerPrompt = 1.25;

  // What a step takes if it reads no prompt.
  absl::Duration decode_time() const { return decode_time_; }
  // What the prompts have left unused, up to one step's worth. Only if prefill is allowed.
  absl::Duration credit() const { return -debt_; }
  // Whether a step that decodes these rows may also read prompts.
  bool AllowsPrefill(int decode_rows) const;
  // `waiting` prompts were ready for the step, whether or not it read any.
  void Record(int decode_rows, int drafts, int waiting, bool read_prompts, absl::Duration time);

 private:
  int decode_rows_ = 0;
  int steps_since_decode_ = 0;
  absl::Duration decode_time_;
  absl::Duration debt_;
};

}  // namespace tessera
