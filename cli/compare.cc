// Measures how far a model in int8 is from the same model in float32.

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/io/console.h"
#include "cli/io/records.h"
#include "cli/workbench.h"
#include "engine/devices/devices.h"
#include "engine/runtime/decoder.h"
#include "engine/runtime/logits.h"
#include "engine/text/tokenizer.h"
#include "engine/weights/files.h"

namespace tessera {
namespace {

// How much an encoder-decoder writes for each input.
constexpr int kMaxTargetTokens = 128;

using Figures = std::vector<std::pair<const char*, double>>;

struct Pair {
  Workbench& bench;
  Workbench::Model float32;
  Workbench::Model int8;
};

std::vector<Input> InputsOf(const CompareFlags& flags, bool lines) {
  std::vector<Argument> arguments;
  arguments.reserve(flags.inputs.size());
  for (const std::string& path : flags.inputs) arguments.push_back({Argument::Kind::kPath, path});
  std::vector<Input> inputs = GatherInputs(arguments, {.lines = lines});
  std::erase_if(inputs, [](const Input& input) {
    return !input.is_whole_file() && absl::StripAsciiWhitespace(*input.content).empty();
  });
  return inputs;
}

// Stops at the first error, since figures over part of the inputs would mislead.
absl::Status ForEachInput(std::span<const Input> inputs,
                          absl::FunctionRef<absl::Status(const Input&)> visit) {
  Progress progress(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    TESSERA_RETURN_IF_ERROR(WithContext(visit(inputs[i]), inputs[i].Where()));
    progress.Show(i + 1);
  }
  return absl::OkStatus();
}

// Teacher forcing: both models read the same tokens, and their predictions of each are compared.
class LanguageComparison {
 public:
  LanguageComparison(const Pair& pair, const CompareFlags& flags)
      : pair_(pair),
        parts_(*pair.float32.served->language_parts()),
        window_(std::min(flags.window, pair.float32.served->info().max_context)),
        max_tokens_(flags.max_tokens > 0 ? flags.max_tokens : std::numeric_limits<int>::max()) {}

  bool reads_lines() const { return parts_.start_token.has_value(); }

  absl::Status Add(const Input& input) {
    TESSERA_ASSIGN_OR_RETURN(const std::string text, input.ReadText());
    if (tokens_ == max_tokens_) return absl::OkStatus();
    return reads_lines() ? AddOwnAnswer(text) : AddRunningText(text);
  }

  absl::StatusOr<Figures> figures() const {
    if (tokens_ == 0) return InvalidArgument("--inputs has no token to predict");
    return Figures{{"tokens", tokens_},
                   {"mean_kl", kl_ / tokens_},
                   {"top1_agreement", 1.0 * agreements_ / tokens_},
                   {"perplexity_float32", std::exp(-float32_logprob_ / tokens_)},
                   {"perplexity_int8", std::exp(-int8_logprob_ / tokens_)}};
  }

 private:
  // Each window starts as the text does, with the tokenizer's BOS if it adds one.
  absl::Status AddRunningText(const std::string& text) {
    TESSERA_ASSIGN_OR_RETURN(const Encoding encoding, parts_.tokenizer->Encode(text));
    std::span<const int32_t> rest = encoding.ids;
    const size_t bos = !rest.empty() && rest[0] == parts_.tokenizer->SpecialToken("bos_token");
    std::vector<int32_t> window(rest.begin(), rest.begin() + bos);
    rest = rest.subspan(bos);
    Progress progress(std::min<size_t>(rest.size(), max_tokens_ - tokens_));
    for (const int before = tokens_; !rest.empty() && tokens_ < max_tokens_;) {
      const size_t count = std::min(rest.size(), window_ - bos);
      window.resize(bos);
      window.insert(window.end(), rest.begin(), rest.begin() + count);
      rest = rest.subspan(count);
      TESSERA_RETURN_IF_ERROR(Force({}, window));
      progress.Show(tokens_ - before);
    }
    return absl::OkStatus();
  }

  // An encoder-decoder's target is what it writes for the text in float32.
  absl::Status AddOwnAnswer(const std::string& text) {
    const ServedModel& model = *pair_.float32.served;
    const GenerateRequest request{
        .prompt = text, .max_tokens = kMaxTargetTokens, .temperature = 0, .beam_size = 1};
    const auto call = [&](const auto& job, auto done) { model.Generate(request, {}, job, done); };
    TESSERA_ASSIGN_OR_RETURN(GenerateResponse answer,
                             pair_.bench.Run<GenerateResponse>(pair_.float32, call));
    TESSERA_ASSIGN_OR_RETURN(const Encoding source, parts_.tokenizer->Encode(text));
    answer.token_ids.insert(answer.token_ids.begin(), *parts_.start_token);
    return Force(source.ids, answer.token_ids);
  }

  absl::Status Force(std::span<const int32_t> source, std::span<const int32_t> tokens) {
    const size_t predicted = std::min<size_t>(tokens.size() - 1, max_tokens_ - tokens_);
    if (predicted == 0) return absl::OkStatus();
    const ForcedText text{.source = source, .tokens = tokens.first(predicted)};
    const size_t vocabulary = parts_.decoder->vocabulary_size();
    if (tokens[predicted] >= vocabulary) {
      return InvalidArgument("token ", tokens[predicted], " is not in the model's vocabulary");
    }
    expected_.resize(predicted * vocabulary);
    const auto row = [&](int position) {
      return std::span(expected_).subspan(position * vocabulary, vocabulary);
    };
    absl::Status status;
    pair_.bench.scheduler().RunOnDevice([&] {
      status = parts_.decoder->VisitLogits(text, [&](int position, std::span<const float> logits) {
        std::ranges::copy(logits, row(position).begin());
      });
      if (!status.ok()) return;
      status.Update(pair_.int8.served->language_parts()->decoder->VisitLogits(
          text, [&](int position, std::span<const float> logits) {
            status.Update(AddPosition(row(position), logits, tokens[position + 1]));
          }));
    });
    return status;
  }

  absl::Status AddPosition(std::span<const float> float32, std::span<const float> int8,
                           int32_t next) {
    TESSERA_ASSIGN_OR_RETURN(const float float32_largest, LargestLogit(float32));
    TESSERA_ASSIGN_OR_RETURN(const float int8_largest, LargestLogit(int8));
    const Scores p = LogSoftmax(float32, float32_largest);
    const Scores q = LogSoftmax(int8, int8_largest);
    for (int32_t token = 0; token < float32.size(); ++token) {
      if (const float probability = std::exp(p[token]); probability > 0) {
        kl_ += probability * (p[token] - q[token]);
      }
    }
    float32_logprob_ += p[next];
    int8_logprob_ += q[next];
    agreements_ += BestTokens(float32, 1) == BestTokens(int8, 1);
    ++tokens_;
    return absl::OkStatus();
  }

  const Pair& pair_;
  const LanguageParts parts_;
  const size_t window_;
  const int max_tokens_;
  std::vector<float> expected_;  // The float32 logits of one window.
  int tokens_ = 0;
  int agreements_ = 0;
  double kl_ = 0;
  double float32_logprob_ = 0;
  double int8_logprob_ = 0;
};

class ClassifierComparison {
 public:
  explicit ClassifierComparison(const Pair& pair) : pair_(pair) {}

  bool reads_lines() const {
    return pair_.float32.served->info().tasks.front() == Task::kClassifyText;
  }

  absl::Status Add(const Input& input) {
    ClassifyRequest request{.inputs = {{}},
                            .top_k = static_cast<int>(pair_.float32.served->info().labels.size())};
    ClassifyInput& item = request.inputs[0];
    std::optional<std::string>& content = reads_lines() ? item.text : item.image;
    TESSERA_ASSIGN_OR_RETURN(content, input.ReadBytes());
    TESSERA_ASSIGN_OR_RETURN(std::vector<Label> float32, Labels(pair_.float32, request));
    TESSERA_ASSIGN_OR_RETURN(std::vector<Label> int8, Labels(pair_.int8, request));
    agreements_ += float32[0].label_id == int8[0].label_id;
    ++inputs_;

    std::ranges::sort(float32, {}, &Label::label_id);
    std::ranges::sort(int8, {}, &Label::label_id);
    double sum = 0;
    for (size_t i = 0; i < float32.size(); ++i) {
      const double p = float32[i].score;
      const double q = int8[i].score;
      if (p > 0) kl_ += p * std::log(p / std::max<double>(q, std::numeric_limits<float>::min()));
      max_difference_ = std::max(max_difference_, std::abs(p - q));
      sum += p;
    }
    are_distributions_ &= float32.size() > 1 && std::abs(sum - 1) < 1e-4;
    return absl::OkStatus();
  }

  absl::StatusOr<Figures> figures() const {
    if (inputs_ == 0) return InvalidArgument("--inputs has nothing to classify");
    Figures figures = {{"inputs", inputs_}};
    if (are_distributions_) figures.emplace_back("mean_kl", kl_ / inputs_);
    figures.emplace_back("top1_agreement", 1.0 * agreements_ / inputs_);
    figures.emplace_back("max_score_difference", max_difference_);
    return figures;
  }

 private:
  absl::StatusOr<std::vector<Label>> Labels(const Workbench::Model& model,
                                            const ClassifyRequest& request) const {
    const auto call = [&](const auto& job, auto done) {
      model.served->Classify(request, job, done);
    };
    TESSERA_ASSIGN_OR_RETURN(ClassifyResponse response,
                             pair_.bench.Run<ClassifyResponse>(model, call));
    return std::move(response.results[0].labels);
  }

  const Pair& pair_;
  int inputs_ = 0;
  int agreements_ = 0;
  double kl_ = 0;
  double max_difference_ = 0;
  bool are_distributions_ = true;  // Not so for a regression or a multi-label head.
};

template <typename Comparison>
absl::StatusOr<Figures> Measure(Comparison comparison, const CompareFlags& flags) {
  TESSERA_RETURN_IF_ERROR(ForEachInput(InputsOf(flags, comparison.reads_lines()),
                                       [&](const Input& input) { return comparison.Add(input); }));
  return comparison.figures();
}

void PrintFigures(const std::string& model, const Figures& figures, bool json) {
  std::string object = Cat("{\"model\":", JsonString(model));
  std::vector<std::vector<std::string>> rows = {{"model", model}};
  for (const auto& [name, value] : figures) {
    const std::string number = absl::StrFormat("%.*g", value == std::trunc(value) ? 15 : 6, value);
    object += Cat(",\"", name, "\":", std::isfinite(value) ? number : "null");
    rows.push_back({name, number});
  }
  Print(json ? object + "}\n" : Table(rows));
}

}  // namespace

absl::Status Compare(const CompareFlags& flags, const ServerConfig& config) {
  for (const std::string& path : flags.inputs) {  // Before a download that may take minutes.
    if (std::error_code error; path != "-" && !std::filesystem::exists(path, error)) {
      return absl::NotFoundError(Cat(path, ": No such file or directory"));
    }
  }
  TESSERA_ASSIGN_OR_RETURN(const OpenedDevice device, OpenDevice(config.device, config.threads));
  TESSERA_ASSIGN_OR_RETURN(const ResolvedSource source, ResolveSource(flags.source, config.hub));
  Workbench bench(*device.backend);
  Pair pair{.bench = bench};
  TESSERA_ASSIGN_OR_RETURN(pair.float32,
                           bench.Load(source.folder, {.precision = Precision::kFloat32}));
  const Task task = pair.float32.served->info().tasks.front();
  if (task == Task::kDetect || task == Task::kSegment) {
    return Unsupported("compare takes language models and classifiers, and ", source.name,
                       " is neither");
  }
  TESSERA_ASSIGN_OR_RETURN(
      const ResolvedSource rounded,
      flags.quantized.empty() ? source : ResolveSource(flags.quantized, config.hub));
  const auto config_of = [](const ResolvedSource& model) {
    return ReadFile(model.folder / "config.json").value_or("");
  };
  if (config_of(rounded) != config_of(source)) {
    return InvalidArgument(flags.quantized, " was not quantized from ", source.name,
                           ": their config.json differ");
  }
  TESSERA_ASSIGN_OR_RETURN(pair.int8, bench.Load(rounded.folder, {.precision = Precision::kInt8}));
  TESSERA_ASSIGN_OR_RETURN(const Figures figures,
                           pair.float32.served->language_parts()
                               ? Measure(LanguageComparison(pair, flags), flags)
                               : Measure(ClassifierComparison(pair), flags));
  PrintFigures(source.name, figures, flags.json);
  return absl::OkStatus();
}

}  // namespace tessera
