// From a row of logits to the scores that a token is chosen by, as in transformers.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/base/status.h"
#include "engine/runtime/decoding.h"

namespace tessera {

// A row, and what to subtract from it. Kept apart, so that the row can be read where it lies.
struct Scores {
  std::span<const float> values;
  float shift = 0;
  float log_sum = 0;

  float operator[](int32_t token) const { return (values[token] - shift) - log_sum; }
};

// The largest logit, or an error if the model has produced NaN or overflowed.
absl::StatusOr<float> LargestLogit(std::span<const float> logits);
// `largest` is the largest of the values, and finite.
Scores LogSoftmax(std::span<const float> values, float largest);

// Applies the repetition penalty, the bans and the forced tokens to the scores of what follows
// `tokens`, whose first `prompt_length` are the prompt. Returns `scores` itself if none applies.
// Otherwise the result is valid until this thread's next call.
Scores ApplyRules(const Scores& scores, const DecodeOptions& options,
                  std::span<const int32_t> tokens, int prompt_length);

// The `count` tokens with the highest values, best first and the lowest id first among equals.
// Banned tokens, whose value is minus infinity, are left out.
std::vector<int32_t> BestTokens(std::span<const float> values, int count);

// The best token, or with a temperature one drawn under top_k, top_p and min_p, which all keep the
// tokens that tie with the last one kept. The draw depends on the seed and `position` alone.
// `largest` is the largest of the values, and finite.
int32_t ChooseToken(std::span<const float> values, float largest, const DecodeOptions& options,
                    int position);

}  // namespace tessera
