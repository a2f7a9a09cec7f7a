// How a checkpoint wants its tokens chosen, unless a request says otherwise.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "engine/runtime/decoding.h"
#include "engine/weights/config.h"

namespace tessera {

// The fields mean what transformers' GenerationConfig means by the same names.
struct GenerationConfig {
  DecodeOptions options;  // But for its lengths, which depend on the prompt.
  std::optional<int> max_length;
  std::optional<int> max_new_tokens;
  int min_length = 0;
  std::optional<int> min_new_tokens;
  std::vector<std::string> stop_strings;
  std::optional<int32_t> bos_token;
  std::optional<int32_t> decoder_start_token;

  // `options` with its lengths, for a prompt shorter than `max_context`. `max_tokens` is the
  // request's. The context limit ends the output if nothing does so before.
  DecodeOptions OptionsFor(int prompt_tokens, int max_context, std::optional<int> max_tokens) const;
};

// Reads the folder's generation_config.json. `model_config` stands in if there is none, and gives
// the special tokens that it leaves out.
absl::StatusOr<GenerationConfig> LoadGenerationConfig(const std::filesystem::path& folder,
                                                      const Config& model_config);
// `base`, changed by the keys of `settings`. One that is not implemented is refused by name.
absl::StatusOr<GenerationConfig> ReadGenerationConfig(const Config& settings,
                                                      GenerationConfig base = {});

// Range checks, whose errors use the names of a request's fields.
absl::Status CheckMaxTokens(std::optional<int> max_tokens);
absl::Status CheckOptions(const DecodeOptions& options);
absl::Status CheckStops(const std::vector<std::string>& stops);

}  // namespace tessera
