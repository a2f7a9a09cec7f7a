#include <algorithm>
#include <utility>

#include "engine/tasks/directions.h"
#include "engine/tasks/generate.h"
#include "engine/tasks/text_input.h"
#include "engine/tasks/text_tasks.h"
#include "engine/tasks/translate.h"

namespace tessera {
namespace {

// The vocabulary head is balanced for int8 on this.
constexpr std::string_view kSampleSentence =
    "When the rain finally stopped on Tuesday, about 40 people walked down to the old harbour, "
    "where Maria explained how the new bridge would be built, what it would cost, and why the "
    "town had waited so long.";

class ServedLanguageModel final : public ServedModel {
 public:
  ServedLanguageModel(std::string architecture, TextWriter writer,
                      std::vector<Direction> directions)
      : writer_(std::move(writer)),
        directions_(std::move(directions)),
        info_{.architecture = std::move(architecture),
              .max_input_tokens = writer_.max_input_tokens,
              .max_context = writer_.max_context} {
    if (!directions_.empty()) info_.tasks.push_back(Task::kTranslate);
    info_.tasks.push_back(Task::kGenerate);
    for (const Direction& direction : directions_) {
      if (direction.target.empty()) continue;
      info_.language_pairs.emplace_back(direction.source, direction.target);
    }
  }

  const ModelInfo& info() const override { return info_; }
  std::vector<std::pair<std::string, Runner*>> runners() const override {
    return writer_.decoder->runners();
  }
  std::optional<LanguageParts> language_parts() const override {
    return LanguageParts{.decoder = writer_.decoder.get(),
                         .tokenizer = &writer_.tokenizer,
                         .start_token = writer_.start_token};
  }

  absl::StatusOr<std::vector<int32_t>> Tokenize(std::string_view text) const override {
    return TokenizeText(writer_.tokenizer, text);
  }
  void Generate(const GenerateRequest& request, const GenerateSink& sink,
                const std::shared_ptr<Job>& job, Callback<GenerateResponse> done) const override {
    GenerateText(writer_, request, sink, *job, std::move(done));
  }
  void Translate(const TranslateRequest& request, const std::shared_ptr<Job>& job,
                 Callback<TranslateResponse> done) const override {
    if (!directions_.empty()) {
      TranslateTexts(writer_, directions_, request, *job, std::move(done));
    } else if (writer_.start_token) {
      done(InvalidArgument("this model (", info_.architecture,
                           ") names no language pair; if it translates, give its `languages` in "
                           "the server's config"));
    } else {
      ServedModel::Translate(request, job, std::move(done));
    }
  }

 private:
  TextWriter writer_;
  std::vector<Direction> directions_;
  ModelInfo info_;
};

// All but its decoder.
absl::StatusOr<TextWriter> LoadWriter(const LanguageModel& model, const Config& config,
                                      const std::filesystem::path& folder, int max_context) {
  TESSERA_ASSIGN_OR_RETURN(Tokenizer tokenizer, Tokenizer::Load(folder));
  TextWriter writer = {.tokenizer = std::move(tokenizer),
                       .max_context = LowerLimit(model.max_context, max_context),
                       .rescales_above = model.rescales_above};
  if (writer.max_context < 2) {
    return InvalidArgument("max_context is ", writer.max_context, "; it must be at least 2");
  }
  TESSERA_ASSIGN_OR_RETURN(writer.chat_template, ChatTemplate::Load(folder));
  TESSERA_ASSIGN_OR_RETURN(writer.generation, LoadGenerationConfig(folder, config));
  // Small models often keep their architecture's default end token, which they cannot write.
  std::erase_if(writer.generation.options.eos_tokens,
                [&](int32_t id) { return id < 0 || id >= model.graphs.head.weight.rows(); });
  if (!model.graphs.encoder) {
    writer.max_input_tokens = writer.max_context - 1;
    return writer;
  }
  const GenerationConfig& generation = writer.generation;
  writer.start_token =
      generation.decoder_start_token ? generation.decoder_start_token : generation.bos_token;
  if (!writer.start_token) return InvalidArgument("config.json: decoder_start_token_id is missing");
  const int limit = LowerLimit(model.max_source_tokens, writer.tokenizer.max_length().value_or(0));
  writer.max_input_tokens = LowerLimit(limit, max_context);
  return writer;
}

absl::StatusOr<std::unique_ptr<Decoder>> CreateDecoder(LanguageModel model,
                                                       const TextWriter& writer, Backend& backend,
                                                       const CompileOptions& options) {
  TESSERA_ASSIGN_OR_RETURN(Encoding sample, writer.tokenizer.Encode(kSampleSentence));
  const int vocabulary = model.graphs.head.weight.rows();
  std::erase_if(sample.ids, [&](int32_t id) { return id >= vocabulary; });
  const auto within = [](std::span<const int32_t> ids, size_t limit) {
    return ids.first(std::min(ids.size(), limit));
  };
  std::vector<int32_t> tokens = sample.ids;
  if (writer.start_token) tokens.insert(tokens.begin(), *writer.start_token);
  // The checkpoint's own limits, so that a lower `max_context` does not change the answers.
  const ForcedText text = {.source = within(sample.ids, model.max_source_tokens),
                           .tokens = within(tokens, model.max_context)};
  return Decoder::Create(std::move(model.graphs), backend, options, text);
}

// So that a token outside the vocabulary fails the load, instead of every request.
absl::Status CheckSettings(const TextWriter& writer, const GenerationConfig& generation) {
  DecodeRequest request = {.prompt = {writer.start_token.value_or(0)},
                           .options = generation.OptionsFor(1, writer.max_context, std::nullopt)};
  if (writer.start_token) request.source = {0};
  return WithContext(writer.decoder->Check(request), "the checkpoint's generation settings");
}

}  // namespace

absl::StatusOr<std::unique_ptr<ServedModel>> LoadLanguageModel(
    LanguageModel model, std::string architecture, const Config& config,
    const std::filesystem::path& folder, Backend& backend, const LoadOptions& options) {
  if (!options.labels.empty()) {
    return InvalidArgument("labels is set, but ", architecture, " does not classify");
  }
  TESSERA_ASSIGN_OR_RETURN(TextWriter writer,
                           LoadWriter(model, config, folder, options.max_context));
  std::vector<Direction> directions;
  if (writer.start_token) {
    TESSERA_ASSIGN_OR_RETURN(directions, LoadDirections(folder, config, writer, model.languages,
                                                        options.language_pairs));
  } else if (!options.language_pairs.empty()) {
    return InvalidArgument("languages is set, but ", architecture, " does not translate");
  }
  TESSERA_ASSIGN_OR_RETURN(writer.decoder,
                           CreateDecoder(std::move(model), writer, backend, options.compile));
  TESSERA_RETURN_IF_ERROR(CheckSettings(writer, writer.generation));
  for (const Direction& direction : directions) {
    TESSERA_RETURN_IF_ERROR(CheckSettings(writer, direction.generation));
  }
  return std::make_unique<ServedLanguageModel>(std::move(architecture), std::move(writer),
                                               std::move(directions));
}

}  // namespace tessera
