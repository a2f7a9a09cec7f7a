#include "engine/text/stream_decoder.h"

#include <algorithm>
#include <vector>

#include "engine/text/pipeline.h"

namespace tessera {

struct StreamDecoder::State {
  Tokenizer tokenizer;
  DetokenizeOptions options;
  std::vector<DecoderStage> steps;

  bool Skips(int32_t id) const {
    return tokenizer.Token(id).empty() ||
           (options.skip_special_tokens && tokenizer.pipeline_->special[id]);
  }

  std::string Run(std::string_view token, bool flush) {
    std::string text(token);
    for (DecoderStage& step : steps) step(text, flush);
    return text;
  }
};

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
                             const DetokenizeOptions& options)
    : state_(std::make_unique<State>(State{tokenizer, options, tokenizer.pipeline_->decoder})) {
  // The steps only need to know that the text has begun, and how it ends.
  constexpr int kContextTokens = 4;
  size_t start = prompt.size();
  for (int seen = 0; start > 0 && seen < kContextTokens;) seen += !state_->Skips(prompt[--start]);
  for (const int32_t id : prompt.subspan(start)) Push(id);
  Finish();
}

StreamDecoder::StreamDecoder(StreamDecoder&&) noexcept = default;
StreamDecoder& StreamDecoder::operator=(StreamDecoder&&) noexcept = default;
StreamDecoder::~StreamDecoder() = default;

std::string StreamDecoder::Push(int32_t id) {
  return state_->Skips(id) ? "" : state_->Run(state_->tokenizer.Token(id), /*flush=*/false);
}

std::string StreamDecoder::Finish() { return state_->Run("", /*flush=*/true); }

}  // namespace tessera
