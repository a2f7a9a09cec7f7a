// What the tasks need to know of a text architecture, and the functions that build each one.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/base/status.h"
#include "engine/graph/graph.h"
#include "engine/weights/checkpoint.h"
#include "engine/weights/config.h"

namespace tessera {

struct TextClassifier {
  enum class SecondInput : uint8_t {
    kNone,
    kTokenTypes,  // One per token: which text of a pair it belongs to.
    kLastToken,   // One row: the index of the last token that is not padding.
  };

  Graph graph;  // (ids[, second input]: both int32) -> one row of logits.
  SecondInput second_input = SecondInput::kNone;
  int max_tokens = 0;  // What the positions allow.
};

struct LanguageModel {
  // How a translator is told its languages.
  enum class Languages : uint8_t {
    kNone,        // It is no translator, unless it is given a pair at load.
    kTaskPrefix,  // By words before the text, as T5 is.
    kFixed,       // It was trained for one direction, as Marian is.
  };

  LanguageGraphs graphs;
  int max_source_tokens = 0;  // Of the encoder, if there is one.
  int max_context = 0;        // Of the decoder.
  Languages languages = Languages::kNone;
  // If set, the keys of a longer prompt than this depend on its length, as with dynamic NTK.
  std::optional<int> rescales_above;
};

absl::StatusOr<TextClassifier> BuildBertClassifier(const Config& config, const Checkpoint& weights);
absl::StatusOr<TextClassifier> BuildDistilBertClassifier(const Config& config,
                                                         const Checkpoint& weights);
absl::StatusOr<TextClassifier> BuildLlamaClassifier(const Config& config,
                                                    const Checkpoint& weights);
absl::StatusOr<LanguageModel> BuildLlama(const Config& config, const Checkpoint& weights);
absl::StatusOr<LanguageModel> BuildGpt2(const Config& config, const Checkpoint& weights);
absl::StatusOr<LanguageModel> BuildT5(const Config& config, const Checkpoint& weights);
absl::StatusOr<LanguageModel> BuildBart(const Config& config, const Checkpoint& weights);
absl::StatusOr<LanguageModel> BuildMarian(const Config& config, const Checkpoint& weights);
absl::StatusOr<LanguageModel> BuildMBart(const Config& config, const Checkpoint& weights);
absl::StatusOr<LanguageModel> BuildPegasus(const Config& config, const Checkpoint& weights);

}  // namespace tessera
