#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "engine/weights/config.h"

namespace tessera {

// A token that is found in the text before the text is cut into words.
struct AddedToken {
  std::string content;
  bool special = true;
  bool normalized = false;   // It is looked for in the normalised text.
  bool single_word = false;  // It does not match inside a word.
  bool lstrip = false;       // It swallows the white space before it.
  bool rstrip = false;
};

AddedToken ReadAddedToken(const Config& token, bool special_by_default);

// transformers' tokenizer classes that bring steps and special tokens of their own.
enum class TokenizerClass : uint8_t { kOther, kBert, kGpt2, kRoberta, kT5, kLlama, kMarian };

// What the small files beside the vocabulary say.
struct TokenizerSettings {
  Config config;  // tokenizer_config.json.
  TokenizerClass tokenizer_class = TokenizerClass::kOther;
  std::map<std::string, AddedToken> roles;  // By names such as "bos_token".
  std::vector<AddedToken> extra_special_tokens;
  std::map<int32_t, AddedToken> added_tokens;  // By id.

  // Those with a role, then the extra ones.
  std::vector<AddedToken> SpecialTokens() const;
};

absl::StatusOr<TokenizerSettings> LoadTokenizerSettings(const std::filesystem::path& folder);

}  // namespace tessera
