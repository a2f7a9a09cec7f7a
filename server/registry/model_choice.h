// Which model a call goes to.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/tasks/served_model.h"
#include "server/config/config.h"

namespace tessera {

// As calls and commands spell it: both kinds of classification are "classify".
std::string_view TaskName(Task task);
bool ReadsImages(Task task);

// The model that serves `task` where none is configured.
ModelConfig DefaultModel(Task task);
std::vector<ModelConfig> DefaultModels();

struct Candidate {
  std::string name;
  std::vector<Task> tasks;  // Its own first.
  bool is_default = false;
};

// The index of the model called `name`, or else NOT_FOUND with the names that there are.
absl::StatusOr<size_t> FindModel(std::span<const Candidate> models, std::string_view name);

// The index of the model that a call with no name means: the only one whose own task this is, or
// the one marked default. No task stands for Tokenize, which is every text model's own.
absl::StatusOr<size_t> ChooseModel(std::span<const Candidate> models, std::optional<Task> task);

// INVALID_ARGUMENT if the model lacks the task. Whether a classifier gets the right kind of input
// is left to the classifier, which names the item.
absl::Status CheckTask(const Candidate& model, std::optional<Task> task);

// Refuses two defaults for one task.
absl::Status CheckDefaults(std::span<const Candidate> models);

}  // namespace tessera
