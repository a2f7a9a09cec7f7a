// What a task asks of a decoder, and what it gets back.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tessera {

enum class FinishReason : uint8_t { kStop, kLength };

// Means what transformers' GenerationConfig means by the same names.
struct DecodeOptions {
  int max_new_tokens = 0;  // At least 1.
  int min_new_tokens = 0;
  std::vector<int32_t> eos_tokens;
  bool ignore_eos = false;

  float temperature = 0;  // 0 is greedy.
  int top_k = 0;          // 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;

  float repetition_penalty = 1;
  int no_repeat_ngram_size = 0;
  std::vector<std::vector<int32_t>> bad_words;
  std::vector<int32_t> suppress_tokens;
  std::optional<int32_t> forced_bos_token;
  std::vector<int32_t> forced_eos_tokens;
  bool renormalize_logits = false;

  enum class EarlyStopping : uint8_t { kHeuristic, kWhenFull, kNever };  // false, true, "never"
  int beam_size = 1;
  float length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::kHeuristic;

  bool logprobs = false;
  bool prompt_logprobs = false;
};

struct DecodeRequest {
  std::vector<int32_t> source;  // For the encoder, if the model has one.
  std::vector<int32_t> prompt;  // Never empty: an encoder-decoder starts with its start token.
  DecodeOptions options;
  // Requests share cached pages only if this is equal. It must tell apart whoever may not learn of
  // the other's prompts, and whatever besides the tokens changes a page's keys.
  std::string cache_scope;
  // Optional. Sees each new token but an end token, in order, once it is final: at once, or at the
  // end of a beam search. Returning false makes it the last one, with FinishReason::kStop. Runs on
  // the device's thread, so it must be quick.
  std::function<bool(int32_t token, float logprob)> on_token;
};

struct Decoded {
  std::vector<int32_t> tokens;  // Without the prompt and the end token.
  // If asked for: under the model's own distribution, before penalties and temperature.
  std::vector<float> logprobs;
  std::vector<float> prompt_logprobs;  // From the second token on.
  // The sum of log probabilities, the end token's included, over length ^ length_penalty. Set by
  // beam search, and otherwise with `logprobs`.
  float score = 0;
  FinishReason finish_reason = FinishReason::kStop;
  int cached_tokens = 0;  // Those of the prompt that the prefix cache supplied.
};

}  // namespace tessera
