#include "engine/tasks/labels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/numbers.h"

namespace tessera {

absl::StatusOr<std::vector<std::string>> LabelNames(const Config& config, int count,
                                                    const std::vector<std::string>& replacement) {
  if (!replacement.empty()) {
    if (replacement.size() == count) return replacement;
    return InvalidArgument("labels has ", replacement.size(), " names, but the model has ", count,
                           " classes");
  }
  std::vector<std::string> names(count);
  for (int id = 0; id < count; ++id) names[id] = Cat("LABEL_", id);
  const Config listed = config.Child("id2label");
  for (const std::string& key : listed.Keys()) {
    int id = 0;
    if (!absl::SimpleAtoi(key, &id) || id < 0 || id >= count) {
      return InvalidArgument("id2label has the key \"", key,
                             "\", but the model's classes are 0 to ", count - 1);
    }
    names[id] = listed.String(key);
  }
  TESSERA_RETURN_IF_ERROR(config.status());
  return names;
}

absl::StatusOr<int> CheckTopK(std::optional<int> top_k) {
  constexpr int kDefaultTopK = 5;
  if (top_k && *top_k < 1) return InvalidArgument("top_k is ", *top_k, "; it must be at least 1");
  return top_k.value_or(kDefaultTopK);
}

absl::StatusOr<Labeler> Labeler::Create(const Config& config, int count,
                                        const std::vector<std::string>& replacement) {
  Labeler labeler;
  const std::string problem = config.String("problem_type", "single_label_classification");
  if (problem == "regression") {
    labeler.scoring_ = Scoring::kRaw;
  } else if (problem == "multi_label_classification" || count == 1) {
    labeler.scoring_ = Scoring::kSigmoid;
  } else if (problem != "single_label_classification") {
    config.Refuse("problem_type");
  }
  TESSERA_RETURN_IF_ERROR(config.status());
  TESSERA_ASSIGN_OR_RETURN(labeler.names_, LabelNames(config, count, replacement));
  return labeler;
}

absl::StatusOr<std::vector<Label>> Labeler::Best(std::span<const float> logits, int top_k) const {
  TESSERA_CHECK(logits.size() == names_.size() && top_k > 0);
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    return absl::InternalError("the model gave a logit that is not finite");
  }
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const int kept = std::min<int>(top_k, order.size());
  std::partial_sort(order.begin(), order.begin() + kept, order.end(), [&](int a, int b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });

  const float highest = logits[order[0]];
  double total = 0;
  if (scoring_ == Scoring::kSoftmax) {
    for (const float logit : logits) total += std::exp(logit - highest);
  }
  std::vector<Label> labels;
  for (const int id : std::span(order).first(kept)) {
    float score = logits[id];
    if (scoring_ == Scoring::kSoftmax) score = std::exp(score - highest) / total;
    if (scoring_ == Scoring::kSigmoid) score = 1 / (1 + std::exp(-score));
    labels.push_back({.label_id = id, .name = names_[id], .score = score});
  }
  return labels;
}

}  // namespace tessera
