#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/text/added_tokens.h"
#include "engine/text/steps.h"
#include "engine/text/vocabulary.h"
#include "engine/text/word_model.h"

namespace tessera {

// Everything behind a Tokenizer, in the order that text passes through it.
struct TokenizerPipeline {
  AddedTokenMatcher raw_tokens;
  std::vector<Normalizer> normalizers;
  AddedTokenMatcher normalized_tokens;
  std::vector<PreTokenizer> pre_tokenizers;
  Vocabulary vocabulary;  // The model's, without the added tokens.
  std::unique_ptr<WordModel> model;
  bool truncate_left = false;
  InputTemplates templates;

  std::vector<std::string> spellings;  // By id, what the decoder starts from.
  std::vector<bool> special;           // By id.
  std::vector<DecoderStage> decoder;

  absl::flat_hash_map<std::string, int32_t> added_ids;
  std::map<std::string, int32_t, std::less<>> roles;
  std::optional<int> max_length;

  std::optional<int32_t> Find(std::string_view token) const;
  absl::Status Normalize(std::string& text) const;
  // Appends the ids of valid UTF-8, without the template's special tokens.
  absl::Status Encode(std::string_view text, std::vector<int32_t>& ids) const;
};

absl::StatusOr<std::shared_ptr<const TokenizerPipeline>> LoadPipeline(
    const std::filesystem::path& folder);

}  // namespace tessera
