#include "engine/text/tokenizer_settings.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/numbers.h"
#include "engine/text/vocabulary.h"
#include "engine/weights/files.h"

namespace tessera {
namespace {

// In the order in which transformers gives ids to those that the vocabulary lacks.
constexpr std::array<const char*, 7> kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                               "pad_token", "cls_token", "mask_token"};

std::array<std::string_view, kRoles.size()> DefaultTokens(TokenizerClass tokenizer_class) {
  switch (tokenizer_class) {
    case TokenizerClass::kBert:
      return {"", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"};
    case TokenizerClass::kGpt2:
      return {"<|endoftext|>", "<|endoftext|>", "<|endoftext|>"};
    case TokenizerClass::kRoberta:
      return {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"};
    case TokenizerClass::kLlama:
      return {"<s>", "</s>", "<unk>"};
    case TokenizerClass::kT5:
    case TokenizerClass::kMarian:
      return {"", "</s>", "<unk>", "", "<pad>"};
    case TokenizerClass::kOther:
      break;
  }
  return {};
}

absl::StatusOr<TokenizerClass> FindClass(const std::filesystem::path& folder,
                                         const Config& config) {
  using enum TokenizerClass;
  struct Known {
    std::string_view name;
    std::string_view model_type;  // Whose default it is.
    TokenizerClass tokenizer_class;
  };
  constexpr std::array<Known, 10> kKnown = {{{"BertTokenizer", "bert", kBert},
                                             {"DistilBertTokenizer", "distilbert", kBert},
                                             {"ElectraTokenizer", "electra", kBert},
                                             {"GPT2Tokenizer", "gpt2", kGpt2},
                                             {"RobertaTokenizer", "roberta", kRoberta},
                                             {"BartTokenizer", "bart", kRoberta},
                                             {"T5Tokenizer", "t5", kT5},
                                             {"MT5Tokenizer", "mt5", kT5},
                                             {"LlamaTokenizer", "-", kLlama},
                                             {"MarianTokenizer", "marian", kMarian}}};
  TESSERA_ASSIGN_OR_RETURN(const Config model, Config::LoadIfPresent(folder / "config.json"));
  const std::string name = config.String("tokenizer_class", model.String("tokenizer_class", ""));
  const std::string model_type = model.String("model_type", "");
  for (const Known& known : kKnown) {
    if (name.empty() ? model_type == known.model_type
                     : name == known.name || name == Cat(known.name, "Fast")) {
      return known.tokenizer_class;
    }
  }
  if (!name.empty() || IsFile(folder / "tokenizer.json")) return kOther;
  if (IsFile(folder / "source.spm")) return kMarian;
  if (IsFile(folder / "vocab.txt")) return kBert;
  return IsFile(folder / "merges.txt") ? kGpt2 : kOther;
}

void ReadRoles(const Config& file, TokenizerSettings& settings) {
  for (const char* role : kRoles) {
    if (IsExplicitNull(file, role)) settings.roles.erase(role);
  }
  for (const std::string& key : file.Keys()) {
    if (key == "additional_special_tokens" || key == "extra_special_tokens") {
      if (file.IsObject(key)) {
        ReadRoles(file.Child(key), settings);
        continue;
      }
      for (const Config& token : ReadTokenList(file, key)) {
        settings.extra_special_tokens.push_back(ReadAddedToken(token, true));
      }
    } else if (key.ends_with("_token") && file.IsString(key)) {
      settings.roles[key] = {.content = file.String(key)};
    } else if (key.ends_with("_token") && file.IsObject(key)) {
      settings.roles[key] = ReadAddedToken(file.Child(key), true);
    }
  }
}

// The files that `added_tokens_decoder` has replaced.
absl::Status ReadOlderFiles(const std::filesystem::path& folder, TokenizerSettings& settings) {
  TESSERA_ASSIGN_OR_RETURN(const Config roles,
                           Config::LoadIfPresent(folder / "special_tokens_map.json"));
  ReadRoles(roles, settings);
  TESSERA_RETURN_IF_ERROR(roles.status());
  if (IsFile(folder / "tokenizer.json")) return absl::OkStatus();  // It lists them with flags.

  TESSERA_ASSIGN_OR_RETURN(const Config ids, Config::LoadIfPresent(folder / "added_tokens.json"));
  for (const std::string& content : ids.Keys()) {
    const bool special =
        std::ranges::count(settings.extra_special_tokens, content, &AddedToken::content) > 0 ||
        std::ranges::any_of(settings.roles,
                            [&](const auto& role) { return role.second.content == content; });
    settings.added_tokens[ids.Int(content)] = {content, special, !special};
  }
  return ids.status();
}

}  // namespace

AddedToken ReadAddedToken(const Config& token, bool special_by_default) {
  const bool special = token.Bool("special", special_by_default);
  return {.content = token.String("content"),
          .special = special,
          .normalized = token.Bool("normalized", !special),
          .single_word = token.Bool("single_word", false),
          .lstrip = token.Bool("lstrip", false),
          .rstrip = token.Bool("rstrip", false)};
}

absl::StatusOr<TokenizerSettings> LoadTokenizerSettings(const std::filesystem::path& folder) {
  TokenizerSettings settings;
  TESSERA_ASSIGN_OR_RETURN(settings.config,
                           Config::LoadIfPresent(folder / "tokenizer_config.json"));
  const Config& config = settings.config;
  TESSERA_ASSIGN_OR_RETURN(settings.tokenizer_class, FindClass(folder, config));
  for (size_t i = 0; const std::string_view token : DefaultTokens(settings.tokenizer_class)) {
    if (!token.empty()) settings.roles[kRoles[i]] = {.content = std::string(token)};
    ++i;
  }
  ReadRoles(config, settings);

  const Config listed = config.Child("added_tokens_decoder");
  for (const std::string& key : listed.Keys()) {
    int32_t id = 0;
    if (!absl::SimpleAtoi(key, &id)) listed.Refuse(key, "its key must be an id");
    settings.added_tokens[id] = ReadAddedToken(listed.Child(key), false);
  }
  if (!config.Has("added_tokens_decoder"))
    TESSERA_RETURN_IF_ERROR(ReadOlderFiles(folder, settings));
  TESSERA_RETURN_IF_ERROR(config.status());
  return settings;
}

std::vector<AddedToken> TokenizerSettings::SpecialTokens() const {
  std::vector<AddedToken> tokens;
  for (const char* role : kRoles) {
    if (roles.contains(role)) tokens.push_back(roles.at(role));
  }
  for (const auto& [role, token] : roles) {
    if (std::ranges::count(kRoles, role) == 0) tokens.push_back(token);
  }
  tokens.insert(tokens.end(), extra_special_tokens.begin(), extra_special_tokens.end());
  return tokens;
}

}  // namespace tessera
