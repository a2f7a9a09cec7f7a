#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "engine/runtime/decoder.h"
#include "engine/tasks/generation_config.h"
#include "engine/text/chat_template.h"
#include "engine/text/tokenizer.h"

namespace tessera {

// A loaded model that writes text: what Generate and Translate work with.
struct TextWriter {
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;
  GenerationConfig generation;
  std::unique_ptr<Decoder> decoder;
  // Set for an encoder-decoder, whose input is the encoder's: the first token of its decoder.
  std::optional<int32_t> start_token;
  int max_input_tokens = 0;
  int max_context = 0;
  std::optional<int> rescales_above;  // As in LanguageModel.
};

}  // namespace tessera
