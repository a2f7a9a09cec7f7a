// The directions in which a checkpoint translates.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/models/text_model.h"
#include "engine/tasks/text_writer.h"

namespace tessera {

struct Direction {
  // Language tags. Both are empty if the checkpoint has one direction and does not say which.
  std::string source;
  std::string target;
  std::string prefix;  // Goes before each sentence.
  GenerationConfig generation;
};

// From `task_specific_params`, or else from the tokenizer's languages and its tokens such as
// ">>fr<<". `wanted`, if it has any pairs, replaces those that the checkpoint names.
absl::StatusOr<std::vector<Direction>> LoadDirections(
    const std::filesystem::path& folder, const Config& config, const TextWriter& writer,
    LanguageModel::Languages languages,
    std::span<const std::pair<std::string, std::string>> wanted);

// The direction with exactly these tags, or else with their languages: "en-US" and "eng" find "en".
// A tag may be empty if every direction has the same one. The error lists them all.
absl::StatusOr<const Direction*> FindDirection(std::span<const Direction> directions,
                                               std::string_view source, std::string_view target);

// The language of a BCP 47 tag, by its shortest code.
std::string LanguageOf(std::string_view tag);

}  // namespace tessera
