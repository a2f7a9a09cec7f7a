#include "engine/tasks/generate.h"

#include <random>
#include <utility>

#include "engine/tasks/prompt.h"
#include "engine/text/stop_filter.h"
#include "engine/text/stream_decoder.h"

namespace tessera {
namespace {

constexpr size_t kLongestSalt = 1024;

// The checkpoint's settings, changed by the request's.
absl::StatusOr<GenerationConfig> SettingsFor(GenerationConfig settings,
                                             const GenerateRequest& request) {
  DecodeOptions& options = settings.options;
  // Sampling and beams exclude each other, so asking for one turns off a default for the other.
  if (request.temperature > 0) options.beam_size = 1;
  if (request.beam_size > 1) options.temperature = 0;
  options.temperature = request.temperature.value_or(options.temperature);
  options.beam_size = request.beam_size.value_or(options.beam_size);
  options.top_k = request.top_k.value_or(options.top_k);
  options.top_p = request.top_p.value_or(options.top_p);
  options.min_p = request.min_p.value_or(options.min_p);
  options.repetition_penalty = request.repetition_penalty.value_or(options.repetition_penalty);
  options.ignore_eos = request.ignore_eos;
  options.logprobs = request.logprobs;
  options.prompt_logprobs = request.prompt_logprobs;
  TESSERA_RETURN_IF_ERROR(CheckMaxTokens(request.max_tokens));
  TESSERA_RETURN_IF_ERROR(CheckOptions(options));
  TESSERA_RETURN_IF_ERROR(CheckStops(request.stop));

  if (request.seed) {
    options.seed = *request.seed;
  } else if (options.temperature > 0) {
    std::random_device entropy;
    options.seed = std::uniform_int_distribution<uint64_t>()(entropy);
  }
  if (!request.stop.empty()) settings.stop_strings = request.stop;
  return settings;
}

// The salt comes last, and each part before it ends at its only colon, so that no salt can pass
// for another scope. A caller's identity belongs among those parts.
absl::StatusOr<std::string> CacheScope(const TextWriter& writer, const GenerateRequest& request,
                                       int prompt_tokens) {
  if (request.cache_salt.size() > kLongestSalt) {
    return InvalidArgument("cache_salt has ", request.cache_salt.size(),
                           " bytes, but the limit is ", kLongestSalt);
  }
  const bool rescaled = writer.rescales_above && prompt_tokens > *writer.rescales_above;
  return Cat(rescaled ? prompt_tokens : 0, ":", request.cache_salt);
}

// Turns tokens into a response, whole or in parts. A stream and a single reply take the same path,
// so their texts are the same.
class Reply {
 public:
  Reply(StreamDecoder decoder, const GenerationConfig& settings, GenerateSink sink)
      : decoder_(std::move(decoder)),
        stops_(settings.stop_strings),
        sink_(std::move(sink)),
        logprobs_(settings.options.logprobs) {}

  // Returns whether to go on.
  bool Push(int32_t token, float logprob) {
    unsent_.text += stops_.Push(decoder_.Push(token));
    unsent_.token_ids.push_back(token);
    if (logprobs_) unsent_.logprobs.push_back(logprob);
    if (sink_) sink_(std::exchange(unsent_, {}));
    return !stops_.stopped();
  }

  GenerateResponse Finish(Decoded decoded) {
    unsent_.text += stops_.Push(decoder_.Finish());
    unsent_.text += stops_.Finish();
    unsent_.prompt_logprobs = std::move(decoded.prompt_logprobs);
    unsent_.finish_reason = stops_.stopped() ? FinishReason::kStop : decoded.finish_reason;
    unsent_.usage.completion_tokens = decoded.tokens.size();
    unsent_.usage.cached_tokens = decoded.cached_tokens;
    return std::move(unsent_);
  }

 private:
  StreamDecoder decoder_;
  StopFilter stops_;
  GenerateSink sink_;
  bool logprobs_;
  GenerateResponse unsent_;
};

struct Prepared {
  DecodeRequest decode;
  std::shared_ptr<Reply> reply;
  int prompt_tokens = 0;
  bool truncated = false;
};

absl::StatusOr<Prepared> Prepare(const TextWriter& writer, const GenerateRequest& request,
                                 const GenerateSink& sink) {
  if (request.prompt_logprobs && writer.start_token) {
    return InvalidArgument(
        "prompt_logprobs is set, but an encoder-decoder does not predict its prompt");
  }
  TESSERA_ASSIGN_OR_RETURN(const GenerationConfig settings,
                           SettingsFor(writer.generation, request));
  TESSERA_ASSIGN_OR_RETURN(Encoding input, EncodePrompt(writer, request));

  Prepared prepared = {.prompt_tokens = static_cast<int>(input.ids.size()),
                       .truncated = input.truncated};
  DecodeRequest& decode = prepared.decode;
  std::span<const int32_t> continued;  // A chat's reply and an encoder-decoder's start afresh.
  if (writer.start_token) {
    decode.source = std::move(input.ids);
    decode.prompt = {*writer.start_token};
  } else {
    decode.prompt = std::move(input.ids);
    if (request.prompt) continued = decode.prompt;
  }
  decode.options =
      settings.OptionsFor(decode.prompt.size(), writer.max_context, request.max_tokens);
  TESSERA_ASSIGN_OR_RETURN(decode.cache_scope, CacheScope(writer, request, prepared.prompt_tokens));
  TESSERA_RETURN_IF_ERROR(writer.decoder->Check(decode));
  prepared.reply =
      std::make_shared<Reply>(StreamDecoder(writer.tokenizer, continued), settings, sink);
  decode.on_token = std::bind_front(&Reply::Push, prepared.reply);
  return prepared;
}

}  // namespace

void GenerateText(const TextWriter& writer, const GenerateRequest& request,
                  const GenerateSink& sink, Job& job, Callback<GenerateResponse> done) {
  absl::StatusOr<Prepared> prepared = Prepare(writer, request, sink);
  if (!prepared.ok()) {
    done(prepared.status());
    return;
  }
  std::vector<DecodeRequest> requests;
  requests.push_back(std::move(prepared->decode));
  job.Decode(*writer.decoder, std::move(requests),
             [prepared = *std::move(prepared),
              done = std::move(done)](absl::StatusOr<std::vector<Decoded>> decoded) mutable {
               if (!decoded.ok()) {
                 done(decoded.status());
                 return;
               }
               GenerateResponse response = prepared.reply->Finish(std::move(decoded->front()));
               response.usage.prompt_tokens = prepared.prompt_tokens;
               response.truncated = prepared.truncated;
               done(std::move(response));
             });
}

}  // namespace tessera
