#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "engine/text/tokenizer.h"

namespace tessera {

// Decodes one token at a time, in constant time per token. Every part is valid UTF-8: text that a
// later token could still change is held back. With no prompt, the parts add up to
// Tokenizer::Decode. Unlike transformers, a broken run of fallback bytes keeps its good characters.
// Not thread-safe.
class StreamDecoder {
 public:
  // The output continues `prompt`, so its first space is kept.
  explicit StreamDecoder(const Tokenizer& tokenizer, std::span<const int32_t> prompt = {},
                         const DetokenizeOptions& options = {});
  StreamDecoder(StreamDecoder&&) noexcept;
  StreamDecoder& operator=(StreamDecoder&&) noexcept;
  ~StreamDecoder();

  // The text that has become final, which may be none.
  std::string Push(int32_t id);
  // What was held back. An unfinished character becomes U+FFFD.
  std::string Finish();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tessera
