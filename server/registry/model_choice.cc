#include "server/registry/model_choice.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_join.h"

namespace tessera {
namespace {

struct TaskFacts {
  Task task;
  std::string_view name;
  std::string_view phrase;
  bool reads_images;
  const char* default_source;
};

constexpr TaskFacts kTasks[] = {
    {Task::kTranslate, "translate", "translate", false, "google-t5/t5-small"},
    {Task::kGenerate, "generate", "generate", false, "HuggingFaceTB/SmolLM2-135M-Instruct"},
    {Task::kClassifyText, "classify", "classify text", false,
     "distilbert/distilbert-base-uncased-finetuned-sst-2-english"},
    {Task::kClassifyImage, "classify", "classify images", true, "google/vit-base-patch16-224"},
    {Task::kDetect, "detect", "detect", true, "facebook/detr-resnet-50"},
    {Task::kSegment, "segment", "segment", true, "facebook/detr-resnet-50-panoptic"},
};

const TaskFacts& Facts(Task task) { return *std::ranges::find(kTasks, task, &TaskFacts::task); }

std::string_view Phrase(std::optional<Task> task) {
  return task ? Facts(*task).phrase : "tokenize";
}

bool Owns(const Candidate& model, std::optional<Task> task) {
  return task ? model.tasks.front() == *task : !ReadsImages(model.tasks.front());
}

bool Can(const Candidate& model, std::optional<Task> task) {
  return task ? std::ranges::count(model.tasks, *task) > 0 : Owns(model, task);
}

using Filter = absl::FunctionRef<bool(const Candidate&)>;

std::string Names(std::span<const Candidate> models, Filter wanted) {
  std::vector<absl::string_view> names;
  for (const Candidate& model : models) {
    if (wanted(model)) names.emplace_back(model.name);
  }
  return absl::StrJoin(names, ", ");
}

std::string Loaded(std::span<const Candidate> models) {
  return Cat("the loaded models are ", Names(models, [](const Candidate&) { return true; }));
}

std::optional<size_t> OnlyOne(std::span<const Candidate> models, Filter wanted) {
  if (std::ranges::count_if(models, wanted) != 1) return std::nullopt;
  return std::ranges::find_if(models, wanted) - models.begin();
}

}  // namespace

std::string_view TaskName(Task task) { return Facts(task).name; }
bool ReadsImages(Task task) { return Facts(task).reads_images; }

ModelConfig DefaultModel(Task task) {
  return {.name = Facts(task).default_source, .source = Facts(task).default_source};
}

std::vector<ModelConfig> DefaultModels() {
  std::vector<ModelConfig> models;
  for (const TaskFacts& facts : kTasks) {
    models.emplace_back(DefaultModel(facts.task)).required = false;
  }
  return models;
}

absl::StatusOr<size_t> FindModel(std::span<const Candidate> models, std::string_view name) {
  const auto found = std::ranges::find(models, name, &Candidate::name);
  if (found != models.end()) return found - models.begin();
  return absl::NotFoundError(Cat("there is no model \"", name, "\"; ", Loaded(models)));
}

absl::StatusOr<size_t> ChooseModel(std::span<const Candidate> models, std::optional<Task> task) {
  const auto owns = [&](const Candidate& model) { return Owns(model, task); };
  const auto can = [&](const Candidate& model) { return Can(model, task); };
  if (const std::optional<size_t> only = OnlyOne(models, owns)) return *only;

  const bool owned = std::ranges::any_of(models, owns);
  const auto is_default = [&](const Candidate& model) {
    return model.is_default && (owned ? owns(model) : can(model));
  };
  if (const std::optional<size_t> only = OnlyOne(models, is_default)) return *only;

  if (owned) {
    return InvalidArgument("model is empty, and several models ", Phrase(task), "; name one of ",
                           Names(models, owns));
  }
  if (std::ranges::any_of(models, can)) {
    return absl::NotFoundError(Cat("model is empty, and no model's own task is to ", Phrase(task),
                                   "; these do it if named: ", Names(models, can)));
  }
  return absl::NotFoundError(Cat("no model can ", Phrase(task), "; ", Loaded(models)));
}

absl::Status CheckTask(const Candidate& model, std::optional<Task> task) {
  if (Can(model, task) || (task && TaskName(*task) == TaskName(model.tasks.front()))) {
    return absl::OkStatus();
  }
  return InvalidArgument("model \"", model.name, "\" cannot ", Phrase(task), "; its task is to ",
                         Phrase(model.tasks.front()));
}

absl::Status CheckDefaults(std::span<const Candidate> models) {
  for (const TaskFacts& facts : kTasks) {
    const auto is_default = [&](const Candidate& model) {
      return model.is_default && Owns(model, facts.task);
    };
    if (std::ranges::count_if(models, is_default) > 1) {
      return InvalidArgument("only one model can be the default to ", facts.phrase,
                             ", but these are marked: ", Names(models, is_default));
    }
  }
  return absl::OkStatus();
}

}  // namespace tessera
