#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "engine/text/character_map.h"
#include "engine/text/pattern.h"
#include "engine/text/steps.h"
#include "engine/text/unicode.h"

namespace tessera {
namespace {

// Lets `rewrite(character, out)` append what each character becomes.
template <typename Rewrite>
void MapCharacters(std::string& text, Rewrite rewrite) {
  std::string out;
  out.reserve(text.size());
  for (size_t position = 0; position < text.size();) rewrite(NextCharacter(text, position), out);
  text = std::move(out);
}

// For a rewrite that cannot fail.
template <typename Rewrite>
Normalizer Always(Rewrite rewrite) {
  return [rewrite = std::move(rewrite)](std::string& text) {
    rewrite(text);
    return absl::OkStatus();
  };
}

Normalizer ToForm(NormalForm form) {
  return Always([form](std::string& text) {
    if (!IsAscii(text)) text = Normalize(text, form);
  });
}

Normalizer RemoveMarks(bool (*is_mark)(char32_t)) {
  return Always([is_mark](std::string& text) {
    if (IsAscii(text)) return;
    MapCharacters(text, [is_mark](char32_t character, std::string& out) {
      if (character < 0x80 || !is_mark(character)) AppendCharacter(character, out);
    });
  });
}

// Character by character, so a final sigma is not told from another.
void Lowercase(std::string& text) {
  if (IsAscii(text)) {
    absl::AsciiStrToLower(&text);
    return;
  }
  MapCharacters(text, [](char32_t character, std::string& out) {
    AppendCharacter(character == U'Σ' ? U'σ' : character, out);
  });
  text = ToLower(text);
}

bool IsChinese(char32_t character) {
  constexpr std::array<std::pair<char32_t, char32_t>, 7> kBlocks = {{{0x3400, 0x4DBF},
                                                                     {0x4E00, 0x9FFF},
                                                                     {0xF900, 0xFAFF},
                                                                     {0x20000, 0x2A6DF},
                                                                     {0x2A700, 0x2B81F},
                                                                     {0x2B920, 0x2CEAF},
                                                                     {0x2F800, 0x2FA1F}}};
  return character >= kBlocks[0].first && std::ranges::any_of(kBlocks, [&](const auto& block) {
           return character >= block.first && character <= block.second;
         });
}

void AppendBert(const Config& step, std::vector<Normalizer>& steps) {
  const bool clean = step.Bool("clean_text", true);
  const bool space_chinese = step.Bool("handle_chinese_chars", true);
  const bool lowercase = step.Bool("lowercase", true);
  const auto rewrite = [=](char32_t character, std::string& out) {
    if (character >= ' ' && character <= '~') {
      out += static_cast<char>(character);
    } else if (space_chinese && IsChinese(character)) {
      out += ' ';
      AppendCharacter(character, out);
      out += ' ';
    } else if (!clean) {
      AppendCharacter(character, out);
    } else if (character == '\t' || character == '\n' || character == '\r') {
      out += ' ';
    } else if (character != 0xFFFD && !IsControl(character)) {
      AppendCharacter(IsWhitespace(character) ? ' ' : character, out);
    }
  };
  steps.push_back(Always([rewrite](std::string& text) { MapCharacters(text, rewrite); }));
  if (step.Bool("strip_accents", lowercase)) {
    steps.push_back(ToForm(NormalForm::kNfd));
    steps.push_back(RemoveMarks(IsNonspacingMark));
  }
  if (lowercase) steps.push_back(Always(Lowercase));
}

void CleanForTranslation(std::string& text) {
  constexpr std::u32string_view kSpaces =
      U"\t\n\f\r\u1680\u200B\u200C\u200D\u200E\u200F\u2028\u2029\u2581\uFEFF\uFFFD";
  MapCharacters(text, [&](char32_t character, std::string& out) {
    if (kSpaces.find(character) != std::u32string_view::npos) {
      out += ' ';
    } else if (character == 0 ||
               (character >= ' ' && character != 0x7F && character != 0x8F && character != 0x9F)) {
      AppendCharacter(character, out);
    }
  });
}

Normalizer Precompiled(const Config& step) {
  std::string bytes;
  const bool decoded = absl::Base64Unescape(step.String("precompiled_charsmap", ""), &bytes);
  std::optional<CharacterMap> map = CharacterMap::Parse(bytes);
  if (!decoded || !map) step.Refuse("precompiled_charsmap", "it is damaged");
  return CharacterMapNormalizer(std::move(map).value_or(CharacterMap()));
}

Normalizer Strip(bool left, bool right) {
  return Always([=](std::string& text) {
    if (right) text.resize(TrimRight(text).size());
    if (left) text.erase(0, text.size() - TrimLeft(text).size());
  });
}

}  // namespace

Normalizer CharacterMapNormalizer(CharacterMap map) {
  return Always([map = std::move(map)](std::string& text) { text = map.ReplaceGraphemes(text); });
}

std::vector<Normalizer> ReadNormalizers(const Config& config) {
  std::vector<Normalizer> steps;
  for (const Config& step : FlattenSteps(config, "normalizers")) {
    const std::string type = step.String("type");
    if (type == "BertNormalizer") {
      AppendBert(step, steps);
    } else if (type == "Precompiled") {
      steps.push_back(Precompiled(step));
    } else if (type == "NFC" || type == "NFD") {
      steps.push_back(ToForm(type == "NFC" ? NormalForm::kNfc : NormalForm::kNfd));
    } else if (type == "NFKC" || type == "NFKD") {
      steps.push_back(ToForm(type == "NFKC" ? NormalForm::kNfkc : NormalForm::kNfkd));
    } else if (type == "Lowercase") {
      steps.push_back(Always(Lowercase));
    } else if (type == "StripAccents") {
      steps.push_back(RemoveMarks(IsMark));
    } else if (type == "Nmt") {
      steps.push_back(Always(CleanForTranslation));
    } else if (type == "Strip") {
      steps.push_back(Strip(step.Bool("strip_left", true), step.Bool("strip_right", true)));
    } else if (type == "Prepend") {
      steps.push_back(Always([prefix = step.String("prepend")](std::string& text) {
        if (!text.empty()) text.insert(0, prefix);
      }));
    } else if (type == "Replace") {
      steps.emplace_back([pattern = Pattern::FromConfig(step), content = step.String("content")](
                             std::string& text) { return pattern.ReplaceAll(text, content); });
    } else {
      step.Refuse("type");
    }
  }
  return steps;
}

}  // namespace tessera
