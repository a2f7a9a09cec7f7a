#include "engine/tasks/generation_config.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

#include "engine/tasks/text_input.h"
#include "nlohmann/json.hpp"

namespace tessera {
namespace {

// Refuses what would change the output in transformers and is not implemented here.
void RefuseUnsupported(const Config& settings) {
  static constexpr std::pair<std::string_view, double> kNeutralNumbers[] = {
      {"diversity_penalty", 0},
      {"encoder_no_repeat_ngram_size", 0},
      {"encoder_repetition_penalty", 1},
      {"epsilon_cutoff", 0},
      {"eta_cutoff", 0},
      {"guidance_scale", 1},
      {"num_beam_groups", 1},
      {"penalty_alpha", 0},
      {"typical_p", 1}};
  for (const auto& [key, neutral] : kNeutralNumbers) {
    if (settings.Float(key, neutral) != neutral) settings.Refuse(key);
  }
  for (const char* key :
       {"begin_suppress_tokens", "constraints", "dola_layers", "exponential_decay_length_penalty",
        "force_words_ids", "forced_decoder_ids", "max_time", "sequence_bias", "top_h",
        "watermarking_config"}) {
    if (settings.Has(key) && !settings.json()[key].empty()) settings.Refuse(key);
  }
  if (settings.Bool("token_healing", false)) settings.Refuse("token_healing");
}

std::vector<std::vector<int32_t>> ReadBadWords(const Config& settings) {
  constexpr const char* kKey = "bad_words_ids";
  const auto is_id = [](const nlohmann::ordered_json& id) {
    return id.is_number_unsigned() && id.get<uint64_t>() <= std::numeric_limits<int32_t>::max();
  };
  std::vector<std::vector<int32_t>> words;
  for (const auto& word : settings.json()[kKey]) {
    if (!word.is_array() || word.empty() || !std::ranges::all_of(word, is_id)) {
      settings.Refuse(kKey, "it must be a list of lists of token ids");
      break;
    }
    words.push_back(word.get<std::vector<int32_t>>());
  }
  return words;
}

DecodeOptions::EarlyStopping ReadEarlyStopping(const Config& settings) {
  using enum DecodeOptions::EarlyStopping;
  constexpr std::string_view kKey = "early_stopping";
  if (!settings.IsString(kKey)) return settings.Bool(kKey, false) ? kWhenFull : kHeuristic;
  if (settings.String(kKey) != "never") settings.Refuse(kKey);
  return kNever;
}

void ReadSpecialTokens(const Config& settings, GenerationConfig& config) {
  config.options.eos_tokens = settings.Ints("eos_token_id", config.options.eos_tokens);
  if (settings.Has("bos_token_id")) config.bos_token = settings.Int("bos_token_id");
  if (settings.Has("decoder_start_token_id")) {
    config.decoder_start_token = settings.Int("decoder_start_token_id");
  }
}

// NaN is in no range.
absl::Status CheckRange(std::string_view field, double value, double lowest, double highest) {
  if (value >= lowest && value <= highest) return absl::OkStatus();
  return InvalidArgument(field, " is ", value, "; it must be from ", lowest, " to ", highest);
}

}  // namespace

DecodeOptions GenerationConfig::OptionsFor(int prompt_tokens, int max_context,
                                           std::optional<int> max_tokens) const {
  if (!max_tokens) max_tokens = max_new_tokens;
  // A `max_length` that the prompt has used up cannot be what the caller wants.
  if (!max_tokens && max_length > prompt_tokens) max_tokens = *max_length - prompt_tokens;
  DecodeOptions result = options;
  result.max_new_tokens = LowerLimit(max_context - prompt_tokens, max_tokens.value_or(0));
  result.min_new_tokens = std::clamp(
      min_new_tokens.value_or(std::max(min_length, 0) - prompt_tokens), 0, result.max_new_tokens);
  return result;
}

absl::StatusOr<GenerationConfig> LoadGenerationConfig(const std::filesystem::path& folder,
                                                      const Config& model_config) {
  TESSERA_ASSIGN_OR_RETURN(const Config own,
                           Config::LoadIfPresent(folder / "generation_config.json"));
  if (own.Keys().empty()) return ReadGenerationConfig(model_config);
  GenerationConfig base;
  ReadSpecialTokens(model_config, base);
  TESSERA_RETURN_IF_ERROR(model_config.status());
  return ReadGenerationConfig(own, std::move(base));
}

absl::StatusOr<GenerationConfig> ReadGenerationConfig(const Config& settings,
                                                      GenerationConfig base) {
  RefuseUnsupported(settings);
  ReadSpecialTokens(settings, base);
  if (settings.Has("max_length")) base.max_length = settings.Size("max_length");
  if (settings.Has("max_new_tokens")) base.max_new_tokens = settings.Size("max_new_tokens");
  base.min_length = settings.Int("min_length", base.min_length);
  if (settings.Has("min_new_tokens")) base.min_new_tokens = settings.Int("min_new_tokens");
  if (settings.Has("stop_strings")) base.stop_strings = settings.Strings("stop_strings");

  DecodeOptions& options = base.options;
  const bool sampled = options.temperature > 0;
  options.temperature = settings.Bool("do_sample", sampled)
                            ? settings.Float("temperature", sampled ? options.temperature : 1)
                            : 0;
  options.top_k = std::max(settings.Int("top_k", options.top_k), 0);  // Some write -1 for all.
  options.top_p = settings.Float("top_p", options.top_p);
  options.min_p = settings.Float("min_p", options.min_p);

  options.repetition_penalty = settings.Float("repetition_penalty", options.repetition_penalty);
  options.no_repeat_ngram_size =
      std::max(settings.Int("no_repeat_ngram_size", options.no_repeat_ngram_size), 0);
  if (settings.Has("bad_words_ids")) options.bad_words = ReadBadWords(settings);
  options.suppress_tokens = settings.Ints("suppress_tokens", options.suppress_tokens);
  if (settings.Bool("force_bos_token_to_be_generated", false)) {
    options.forced_bos_token = base.bos_token;
  }
  if (settings.Has("forced_bos_token_id")) {
    options.forced_bos_token = settings.Int("forced_bos_token_id");
  }
  options.forced_eos_tokens = settings.Ints("forced_eos_token_id", options.forced_eos_tokens);
  options.renormalize_logits = settings.Bool("renormalize_logits", options.renormalize_logits);

  options.beam_size = settings.Size("num_beams", options.beam_size);
  options.length_penalty = settings.Float("length_penalty", options.length_penalty);
  if (settings.Has("early_stopping")) options.early_stopping = ReadEarlyStopping(settings);
  if (options.beam_size > kMaxBeams) settings.Refuse("num_beams", Cat("the limit is ", kMaxBeams));
  if (options.beam_size > 1 && options.temperature > 0) {
    settings.Refuse("do_sample", "beam search does not sample");
  }

  TESSERA_RETURN_IF_ERROR(settings.status());
  absl::Status status = CheckOptions(options);
  status.Update(CheckStops(base.stop_strings));
  if (!status.ok()) return WithContext(status, "the checkpoint's generation settings");
  return base;
}

absl::Status CheckMaxTokens(std::optional<int> max_tokens) {
  if (max_tokens.value_or(1) >= 1) return absl::OkStatus();
  return InvalidArgument("max_tokens is ", *max_tokens, "; it must be at least 1");
}

absl::Status CheckOptions(const DecodeOptions& options) {
  TESSERA_RETURN_IF_ERROR(CheckRange("temperature", options.temperature, 0, 100));
  if (options.top_k < 0) {
    return InvalidArgument("top_k is ", options.top_k, "; it must be at least 0, which keeps all");
  }
  if (std::isnan(options.top_p) || options.top_p <= 0 || options.top_p > 1) {
    return InvalidArgument("top_p is ", options.top_p, "; it must be above 0 and at most 1");
  }
  TESSERA_RETURN_IF_ERROR(CheckRange("min_p", options.min_p, 0, 1));
  TESSERA_RETURN_IF_ERROR(CheckRange("repetition_penalty", options.repetition_penalty, 0.01f, 100));
  TESSERA_RETURN_IF_ERROR(CheckRange("beam_size", options.beam_size, 1, kMaxBeams));
  TESSERA_RETURN_IF_ERROR(CheckRange("length_penalty", options.length_penalty, -10, 10));
  if (options.beam_size > 1 && options.temperature > 0) {
    return InvalidArgument("beam_size is ", options.beam_size, " and temperature is ",
                           options.temperature, ", but beam search does not sample");
  }
  return absl::OkStatus();
}

absl::Status CheckStops(const std::vector<std::string>& stops) {
  if (!stops.empty()) TESSERA_RETURN_IF_ERROR(CheckCount("stop", stops.size(), kMaxStops));
  for (size_t i = 0; i < stops.size(); ++i) {
    if (stops[i].empty() || stops[i].size() > kMaxStopBytes) {
      return InvalidArgument("stop[", i, "] has ", stops[i].size(),
                             " bytes; it must have from 1 to ", kMaxStopBytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace tessera
