#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "engine/tasks/requests.h"
#include "engine/weights/config.h"

namespace tessera {

// The names of a head's `count` classes: `replacement` unless it is empty, or else the config's
// `id2label`, with "LABEL_<id>" for those it lacks.
absl::StatusOr<std::vector<std::string>> LabelNames(const Config& config, int count,
                                                    const std::vector<std::string>& replacement);

// How many labels a request's `top_k` asks for.
absl::StatusOr<int> CheckTopK(std::optional<int> top_k);

// Turns a classifier's logits into scored labels, as transformers' pipelines do.
class Labeler {
 public:
  Labeler() = default;
  static absl::StatusOr<Labeler> Create(const Config& config, int count,
                                        const std::vector<std::string>& replacement);

  const std::vector<std::string>& names() const { return names_; }
  // At most `top_k` labels, best first. Needs a logit per name; one that is not finite is an error.
  absl::StatusOr<std::vector<Label>> Best(std::span<const float> logits, int top_k) const;

 private:
  enum class Scoring : uint8_t { kSoftmax, kSigmoid, kRaw };

  std::vector<std::string> names_;
  Scoring scoring_ = Scoring::kSoftmax;
};

}  // namespace tessera
