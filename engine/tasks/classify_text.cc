#include <utility>

#include "engine/runtime/runner.h"
#include "engine/tasks/labels.h"
#include "engine/tasks/text_input.h"
#include "engine/tasks/text_tasks.h"

namespace tessera {
namespace {

using SecondInput = TextClassifier::SecondInput;

class ServedTextClassifier final : public ServedModel {
 public:
  struct Parts {
    ModelInfo info;
    Tokenizer tokenizer;
    Labeler labeler;
    std::unique_ptr<Runner> runner;
    SecondInput second_input;
    int32_t pad_token;  // Negative if there is none.
  };

  explicit ServedTextClassifier(Parts parts) : parts_(std::move(parts)) {}

  const ModelInfo& info() const override { return parts_.info; }
  std::vector<std::pair<std::string, Runner*>> runners() const override {
    return {{"classifier", parts_.runner.get()}};
  }
  absl::StatusOr<std::vector<int32_t>> Tokenize(std::string_view text) const override {
    return TokenizeText(parts_.tokenizer, text);
  }
  void Classify(const ClassifyRequest& request, const std::shared_ptr<Job>& job,
                Callback<ClassifyResponse> done) const override;

 private:
  struct Prepared {
    std::vector<Tensors> items;
    ClassifyResponse response;  // But for its labels.
    int top_k = 0;
  };

  absl::StatusOr<Prepared> Prepare(const ClassifyRequest& request) const;
  Tensors InputsOf(const Encoding& encoding) const;
  absl::StatusOr<ClassifyResponse> Finish(Prepared prepared, std::span<const Tensors> logits) const;

  Parts parts_;
};

Tensors ServedTextClassifier::InputsOf(const Encoding& encoding) const {
  Tensors inputs = {HostTensor::OfInts(encoding.ids)};
  if (parts_.second_input == SecondInput::kTokenTypes) {
    inputs.push_back(HostTensor::OfInts(encoding.type_ids));
  } else if (parts_.second_input == SecondInput::kLastToken) {
    int32_t last = encoding.ids.size() - 1;
    while (last > 0 && encoding.ids[last] == parts_.pad_token) --last;
    inputs.push_back(HostTensor::OfInts({&last, 1}));
  }
  return inputs;
}

absl::StatusOr<ServedTextClassifier::Prepared> ServedTextClassifier::Prepare(
    const ClassifyRequest& request) const {
  TESSERA_RETURN_IF_ERROR(CheckCount("inputs", request.inputs.size(), kMaxTexts));
  if (request.max_patches)
    return InvalidArgument("max_patches is set, but this model classifies text");
  Prepared prepared;
  TESSERA_ASSIGN_OR_RETURN(prepared.top_k, CheckTopK(request.top_k));
  for (const ClassifyInput& input : request.inputs) {
    const std::string field = Cat("inputs[", prepared.items.size(), "]");
    if (input.image) return InvalidArgument(field, " has an image, but this model classifies text");
    if (!input.text) return InvalidArgument(field, " has no text");
    TESSERA_ASSIGN_OR_RETURN(
        const Encoding encoding,
        EncodeField(parts_.tokenizer, field, *input.text,
                    {.max_tokens = info().max_input_tokens, .truncate = request.truncate},
                    input.text_pair));
    if (encoding.ids.empty()) return InvalidArgument(field, " has no tokens");
    const Tensors& inputs = prepared.items.emplace_back(InputsOf(encoding));
    TESSERA_RETURN_IF_ERROR(WithContext(parts_.runner->Check(AsInputRows(inputs)), field));
    prepared.response.results.push_back({.truncated = encoding.truncated});
    prepared.response.usage.prompt_tokens += encoding.ids.size();
  }
  return prepared;
}

absl::StatusOr<ClassifyResponse> ServedTextClassifier::Finish(
    Prepared prepared, std::span<const Tensors> logits) const {
  for (size_t i = 0; i < logits.size(); ++i) {
    auto labels = parts_.labeler.Best(logits[i][0].floats(), prepared.top_k);
    if (!labels.ok()) return WithContext(labels.status(), Cat("inputs[", i, "]"));
    prepared.response.results[i].labels = *std::move(labels);
  }
  return std::move(prepared.response);
}

void ServedTextClassifier::Classify(const ClassifyRequest& request, const std::shared_ptr<Job>& job,
                                    Callback<ClassifyResponse> done) const {
  absl::StatusOr<Prepared> prepared = Prepare(request);
  if (!prepared.ok()) {
    done(prepared.status());
    return;
  }
  std::vector<Tensors> items = std::move(prepared->items);
  job->Forward(*parts_.runner, std::move(items),
               [this, prepared = *std::move(prepared),
                done = std::move(done)](absl::StatusOr<std::vector<Tensors>> logits) mutable {
                 done(logits.ok() ? Finish(std::move(prepared), *logits) : logits.status());
               });
}

}  // namespace

absl::StatusOr<std::unique_ptr<ServedModel>> LoadTextClassifier(
    TextClassifier model, std::string architecture, const Config& config,
    const std::filesystem::path& folder, Backend& backend, const LoadOptions& options) {
  if (!options.language_pairs.empty()) {
    return InvalidArgument("languages is set, but ", architecture, " does not translate");
  }
  TESSERA_ASSIGN_OR_RETURN(Tokenizer tokenizer, Tokenizer::Load(folder));
  const int32_t pad_token = config.Int("pad_token_id", -1);
  TESSERA_ASSIGN_OR_RETURN(
      Labeler labeler, Labeler::Create(config, model.graph.outputs[0].channels, options.labels));
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<Runner> runner,
                           Runner::Create(std::move(model.graph), backend, options.compile));
  const int limit = LowerLimit(model.max_tokens, tokenizer.max_length().value_or(0));
  ModelInfo info = {.architecture = std::move(architecture),
                    .tasks = {Task::kClassifyText},
                    .max_input_tokens = LowerLimit(limit, options.max_context),
                    .labels = labeler.names()};
  return std::make_unique<ServedTextClassifier>(
      ServedTextClassifier::Parts{.info = std::move(info),
                                  .tokenizer = std::move(tokenizer),
                                  .labeler = std::move(labeler),
                                  .runner = std::move(runner),
                                  .second_input = model.second_input,
                                  .pad_token = pad_token});
}

}  // namespace tessera
