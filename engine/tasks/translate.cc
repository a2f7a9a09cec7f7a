#include "engine/tasks/translate.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "engine/tasks/text_input.h"
#include "engine/text/sentences.h"

namespace tessera {
namespace {

// What is left of a text when its sentences are taken out.
struct Frame {
  std::vector<std::string> gaps;  // Before each sentence, and after the last.
  bool truncated = false;
};

struct Prepared {
  std::vector<Frame> frames;
  std::vector<DecodeRequest> sentences;
  int prompt_tokens = 0;
};

absl::StatusOr<DecodeOptions> OptionsFor(const TextWriter& writer, const Direction& direction,
                                         const TranslateRequest& request) {
  TESSERA_RETURN_IF_ERROR(CheckMaxTokens(request.max_tokens));
  DecodeOptions options =
      direction.generation.OptionsFor(1, writer.max_context, request.max_tokens);
  options.temperature = 0;  // A request could neither seed nor turn off a checkpoint's sampling.
  options.beam_size = request.beam_size.value_or(options.beam_size);
  options.length_penalty = request.length_penalty.value_or(options.length_penalty);
  options.logprobs = options.beam_size == 1;  // For the score, which beam search has anyway.
  TESSERA_RETURN_IF_ERROR(CheckOptions(options));
  return options;
}

absl::Status CheckSize(const TranslateRequest& request) {
  TESSERA_RETURN_IF_ERROR(CheckCount("texts", request.texts.size(), kMaxTexts));
  size_t bytes = 0;
  for (const std::string& text : request.texts) bytes += text.size();
  if (bytes <= kMaxTranslateBytes) return absl::OkStatus();
  return InvalidArgument("texts has ", bytes, " bytes in all, and the limit is ",
                         kMaxTranslateBytes);
}

absl::StatusOr<Prepared> Prepare(const TextWriter& writer, std::span<const Direction> directions,
                                 const TranslateRequest& request) {
  TESSERA_RETURN_IF_ERROR(CheckSize(request));
  TESSERA_ASSIGN_OR_RETURN(
      const Direction* direction,
      FindDirection(directions, request.source_language, request.target_language));
  TESSERA_ASSIGN_OR_RETURN(const DecodeOptions options, OptionsFor(writer, *direction, request));
  const std::string language = LanguageOf(direction->source);

  Prepared prepared;
  for (const std::string& text : request.texts) {
    const std::string field = Cat("texts[", prepared.frames.size(), "]");
    const absl::StatusOr<std::vector<Sentence>> sentences = SplitSentences(text, language);
    if (!sentences.ok()) {
      return absl::Status(sentences.status().code(), Cat(field, " ", sentences.status().message()));
    }
    if (const size_t count = prepared.sentences.size() + sentences->size(); count > kMaxSentences) {
      return InvalidArgument(field, " brings the call to ", count, " sentences, and the limit is ",
                             kMaxSentences);
    }
    Frame& frame = prepared.frames.emplace_back();
    size_t at = 0;
    for (const Sentence& sentence : *sentences) {
      frame.gaps.push_back(text.substr(at, sentence.begin - at));
      at = sentence.end;
      const std::string name =
          sentences->size() == 1 ? field : Cat("sentence ", frame.gaps.size(), " of ", field);
      TESSERA_ASSIGN_OR_RETURN(
          Encoding source,
          EncodeField(writer.tokenizer, name, direction->prefix + sentence.text,
                      {.max_tokens = writer.max_input_tokens, .truncate = request.truncate}));
      frame.truncated |= source.truncated;
      prepared.prompt_tokens += source.ids.size();
      prepared.sentences.push_back(
          {.source = std::move(source.ids), .prompt = {*writer.start_token}, .options = options});
      TESSERA_RETURN_IF_ERROR(WithContext(writer.decoder->Check(prepared.sentences.back()), name));
    }
    frame.gaps.push_back(text.substr(at));
  }
  return prepared;
}

Translation Assemble(const Tokenizer& tokenizer, const Frame& frame,
                     std::span<const Decoded> sentences) {
  Translation translation = {.text = frame.gaps[0], .truncated = frame.truncated};
  std::string& text = translation.text;
  for (size_t i = 0; i < sentences.size(); ++i) {
    // Chinese and Japanese leave no space between sentences, but their translations need one.
    if (i > 0 && frame.gaps[i].empty() && !text.empty() && absl::ascii_isgraph(text.back())) {
      text += ' ';
    }
    const std::string sentence = tokenizer.Decode(sentences[i].tokens);
    absl::StrAppend(&text, absl::StripAsciiWhitespace(sentence), frame.gaps[i + 1]);
    translation.score += sentences[i].score / sentences.size();
    if (sentences[i].finish_reason == FinishReason::kLength) {
      translation.finish_reason = FinishReason::kLength;
    }
  }
  return translation;
}

TranslateResponse Finish(const Tokenizer& tokenizer, const Prepared& prepared,
                         std::span<const Decoded> sentences) {
  TranslateResponse response = {.usage = {.prompt_tokens = prepared.prompt_tokens}};
  for (const Decoded& sentence : sentences)
    response.usage.completion_tokens += sentence.tokens.size();
  for (const Frame& frame : prepared.frames) {
    const size_t count = frame.gaps.size() - 1;
    response.translations.push_back(Assemble(tokenizer, frame, sentences.first(count)));
    sentences = sentences.subspan(count);
  }
  return response;
}

}  // namespace

void TranslateTexts(const TextWriter& writer, std::span<const Direction> directions,
                    const TranslateRequest& request, Job& job, Callback<TranslateResponse> done) {
  absl::StatusOr<Prepared> prepared = Prepare(writer, directions, request);
  if (!prepared.ok()) {
    done(prepared.status());
    return;
  }
  std::vector<DecodeRequest> sentences = std::move(prepared->sentences);
  if (sentences.empty()) {
    done(Finish(writer.tokenizer, *prepared, {}));
    return;
  }
  job.Decode(*writer.decoder, std::move(sentences),
             [&writer, prepared = *std::move(prepared),
              done = std::move(done)](absl::StatusOr<std::vector<Decoded>> decoded) mutable {
               if (!decoded.ok()) {
                 done(decoded.status());
                 return;
               }
               done(Finish(writer.tokenizer, prepared, *decoded));
             });
}

}  // namespace tessera
