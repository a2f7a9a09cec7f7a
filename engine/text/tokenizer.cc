#include "engine/text/tokenizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/text/pipeline.h"
#include "engine/text/stream_decoder.h"
#include "engine/text/unicode.h"

namespace tessera {
namespace {

// Lengths within a word are 32-bit, and normalisation can make text ten times longer.
constexpr size_t kMaxTextBytes = size_t{128} << 20;

absl::Status EncodeWords(std::span<const PreTokenizer> steps, const WordModel& model,
                         TextPiece piece, std::vector<int32_t>& ids) {
  if (steps.empty()) return model.Encode(piece.text, ids);
  return steps.front()(
      piece, [&](TextPiece part) { return EncodeWords(steps.subspan(1), model, part, ids); });
}

struct TextIds {
  std::vector<int32_t> ids;
  bool complete = true;  // If not, the text has more than these.
};

// Encodes a growing window at the kept end of the text until it gives more than `wanted` tokens,
// so the cost follows the limit and not the text. Tokens near the cut may be wrong and are dropped.
absl::StatusOr<TextIds> EncodeAtLeast(const TokenizerPipeline& pipeline, std::string_view text,
                                      size_t wanted) {
  constexpr size_t kUnsureTokens = 256;
  constexpr size_t kMinWindow = 16 << 10;
  constexpr size_t kBytesPerToken = 8;  // Twice what prose has.
  // Without an end to the search, a huge text of few tokens would take seconds and gigabytes.
  const size_t max_window = std::max<size_t>(4 << 20, 64 * wanted);
  const size_t whole_from = text.size() > max_window ? text.size() : text.size() / 2;
  std::vector<int32_t> ids;
  for (size_t window = std::max(kMinWindow, (wanted + kUnsureTokens) * kBytesPerToken);
       window < whole_from; window = std::min(4 * window, max_window)) {
    TESSERA_RETURN_IF_ERROR(pipeline.Encode(
        pipeline.truncate_left ? text.substr(CharacterStart(text, text.size() - window))
                               : text.substr(0, CharacterStart(text, window)),
        ids));
    if (ids.size() > wanted + kUnsureTokens) {
      const auto unsure = pipeline.truncate_left ? ids.begin() : ids.end() - kUnsureTokens;
      ids.erase(unsure, unsure + kUnsureTokens);
      return TextIds{std::move(ids), false};
    }
    if (window == max_window) {
      return InvalidArgument("has ", text.size(),
                             " bytes, and the limit for a text of so few tokens is ", max_window);
    }
    ids.clear();
  }
  TESSERA_RETURN_IF_ERROR(pipeline.Encode(text, ids));
  return TextIds{std::move(ids)};
}

// transformers' `longest_first`: the shorter text keeps up to half, and the longer the rest.
std::array<size_t, 2> ShareBudget(std::array<size_t, 2> lengths, size_t budget) {
  const int shorter = lengths[0] > lengths[1] ? 1 : 0;
  lengths[shorter] = std::min(lengths[shorter], budget / 2);
  lengths[1 - shorter] = std::min(lengths[1 - shorter], budget - lengths[shorter]);
  return lengths;
}

absl::Status CheckText(std::string_view text) {
  if (text.size() > kMaxTextBytes) {
    return InvalidArgument("has ", text.size(), " bytes, and the limit is ", kMaxTextBytes);
  }
  const size_t valid = Utf8PrefixLength(text);
  return valid == text.size() ? absl::OkStatus() : InvalidArgument("is not UTF-8 at byte ", valid);
}

absl::StatusOr<Encoding> EncodeTexts(const TokenizerPipeline& pipeline,
                                     std::span<const std::string_view> texts,
                                     std::span<const InputPart> parts,
                                     const EncodeOptions& options) {
  const int64_t added = options.add_special_tokens
                            ? std::ranges::count(parts, InputPart::kSpecialToken, &InputPart::kind)
                            : 0;
  const size_t budget = std::max<int64_t>(options.max_tokens - added, 0);
  std::array<TextIds, 2> encoded;
  for (size_t i = 0; i < texts.size(); ++i) {
    TESSERA_RETURN_IF_ERROR(CheckText(texts[i]));
    TESSERA_ASSIGN_OR_RETURN(encoded[i], EncodeAtLeast(pipeline, texts[i], budget));
  }
  std::array<size_t, 2> lengths = {encoded[0].ids.size(), encoded[1].ids.size()};
  const bool complete = encoded[0].complete && encoded[1].complete;

  Encoding encoding;
  encoding.truncated = lengths[0] + lengths[1] > budget;
  if (added > options.max_tokens || (encoding.truncated && !options.truncate)) {
    return absl::OutOfRangeError(Cat("has ", complete ? "" : "at least ",
                                     lengths[0] + lengths[1] + added, " tokens, and the limit is ",
                                     options.max_tokens));
  }
  // Of two texts too long to count, the one with more bytes gets the odd token.
  if (!complete && std::ranges::min(lengths) > budget) lengths = {texts[0].size(), texts[1].size()};
  if (encoding.truncated) lengths = ShareBudget(lengths, budget);

  encoding.ids.reserve(lengths[0] + lengths[1] + added);
  for (const InputPart& part : parts) {
    if (part.kind != InputPart::kSpecialToken) {
      const std::span<const int32_t> all = encoded[part.kind].ids;
      const size_t length = lengths[part.kind];
      const auto kept = pipeline.truncate_left ? all.last(length) : all.first(length);
      encoding.ids.insert(encoding.ids.end(), kept.begin(), kept.end());
    } else if (options.add_special_tokens) {
      encoding.ids.push_back(part.token_id);
    }
    encoding.type_ids.resize(encoding.ids.size(), part.type_id);
  }
  return encoding;
}

}  // namespace

std::optional<int32_t> TokenizerPipeline::Find(std::string_view token) const {
  const auto added = added_ids.find(AbslView(token));
  return added != added_ids.end() ? added->second : vocabulary.Find(token);
}

absl::Status TokenizerPipeline::Normalize(std::string& text) const {
  for (const Normalizer& normalize : normalizers) TESSERA_RETURN_IF_ERROR(normalize(text));
  return absl::OkStatus();
}

absl::Status TokenizerPipeline::Encode(std::string_view text, std::vector<int32_t>& ids) const {
  return raw_tokens.Split({text, true}, ids, [&](TextPiece piece) {
    std::string normalized;
    if (!normalizers.empty()) {
      normalized = piece.text;
      TESSERA_RETURN_IF_ERROR(Normalize(normalized));
      piece.text = normalized;
    }
    return normalized_tokens.Split(
        piece, ids, [&](TextPiece part) { return EncodeWords(pre_tokenizers, *model, part, ids); });
  });
}

Tokenizer::Tokenizer(std::shared_ptr<const TokenizerPipeline> pipeline)
    : pipeline_(std::move(pipeline)) {}

absl::StatusOr<Tokenizer> Tokenizer::Load(const std::filesystem::path& folder) {
  TESSERA_ASSIGN_OR_RETURN(auto pipeline, LoadPipeline(folder));
  return Tokenizer(std::move(pipeline));
}

absl::StatusOr<Encoding> Tokenizer::Encode(std::string_view text,
                                           const EncodeOptions& options) const {
  return EncodeTexts(*pipeline_, std::array{text}, pipeline_->templates.single, options);
}

absl::StatusOr<Encoding> Tokenizer::EncodePair(std::string_view first, std::string_view second,
                                               const EncodeOptions& options) const {
  return EncodeTexts(*pipeline_, std::array{first, second}, pipeline_->templates.pair, options);
}

std::string Tokenizer::Decode(std::span<const int32_t> ids,
                              const DetokenizeOptions& options) const {
  StreamDecoder decoder(*this, {}, options);
  std::string text;
  for (const int32_t id : ids) text += decoder.Push(id);
  text += decoder.Finish();
  return text;
}

int Tokenizer::size() const { return static_cast<int>(pipeline_->spellings.size()); }

std::optional<int32_t> Tokenizer::FindToken(std::string_view token) const {
  return pipeline_->Find(token);
}

std::string_view Tokenizer::Token(int32_t id) const {
  return id >= 0 && id < size() ? pipeline_->spellings[id] : std::string_view();
}

std::optional<int32_t> Tokenizer::SpecialToken(std::string_view role) const {
  const auto entry = pipeline_->roles.find(role);
  return entry == pipeline_->roles.end() ? std::nullopt : std::optional(entry->second);
}

std::optional<int> Tokenizer::max_length() const { return pipeline_->max_length; }

}  // namespace tessera
