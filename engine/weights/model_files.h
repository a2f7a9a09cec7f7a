// The files that make up a model.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "engine/base/status.h"

namespace tessera {

// Read where the model has them.
inline constexpr std::array kSettingsFiles = {
    "config.json",       "generation_config.json", "preprocessor_config.json",
    "tokenizer.json",    "tokenizer_config.json",  "special_tokens_map.json",
    "added_tokens.json", "chat_template.jinja"};
// The same, but tokenizer.json makes them needless, except for Marian.
inline constexpr std::array kVocabularyFiles = {"vocab.txt",   "vocab.json", "merges.txt",
                                                "source.spm",  "target.spm", "target_vocab.json",
                                                "spiece.model"};

// Those of both lists that `folder` has.
std::vector<std::string> SettingsFilesIn(const std::filesystem::path& folder);

// Tells one state of a model's files from any other, without reading them whole.
struct Fingerprint {
  // Of each file's name, inode, size, times of modification and of change, and some of its bytes.
  // No program can set a time of change.
  std::string digest;
  // File times are coarse: only a write from this time on is sure to alter them.
  absl::Time settled;
};

// Covers the settings, the weights and the running program.
absl::StatusOr<Fingerprint> FingerprintModel(const std::filesystem::path& folder);
// kAborted if the files are no longer those of `before`, so that what was read may be a mixture.
absl::Status CheckUnchanged(const std::filesystem::path& folder, const Fingerprint& before);

}  // namespace tessera
