// The steps that tokenizer.json describes. Each reader takes a step's JSON object, which may be a
// Sequence or empty, and records errors in it: the result is usable only if its status() is OK.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/base/status.h"
#include "engine/text/character_map.h"
#include "engine/weights/config.h"

namespace tessera {

// The steps of a Sequence, whose list is called `list_key`, or else the step itself.
inline std::vector<Config> FlattenSteps(const Config& step, std::string_view list_key) {
  if (step.Keys().empty()) return {};
  if (step.String("type") != "Sequence") return {step};
  std::vector<Config> steps;
  for (const Config& child : step.Children(list_key)) {
    const std::vector<Config> nested = FlattenSteps(child, list_key);
    steps.insert(steps.end(), nested.begin(), nested.end());
  }
  return steps;
}

// Rewrites text in place.
using Normalizer = std::function<absl::Status(std::string&)>;
std::vector<Normalizer> ReadNormalizers(const Config& config);
Normalizer CharacterMapNormalizer(CharacterMap map);

struct TextPiece {
  std::string_view text;  // Never empty.
  bool starts_input = false;
};
using PieceSink = absl::FunctionRef<absl::Status(TextPiece)>;

// Cuts a piece into smaller ones, which it may also respell.
using PreTokenizer = std::function<absl::Status(TextPiece, PieceSink)>;
std::vector<PreTokenizer> ReadPreTokenizers(const Config& config);

// Where a Metaspace step puts a space of its own.
enum class PrependScheme : uint8_t { kAlways, kFirst, kNever };
PrependScheme ReadPrependScheme(const Config& step);

// One part of a model's input: a special token, or one of the two texts.
struct InputPart {
  enum Kind : uint8_t { kFirstText, kSecondText, kSpecialToken };

  Kind kind = kSpecialToken;
  int32_t type_id = 0;
  int32_t token_id = 0;
};

struct InputTemplates {
  std::vector<InputPart> single = {{InputPart::kFirstText, 0}};
  std::vector<InputPart> pair = {{InputPart::kFirstText, 0}, {InputPart::kSecondText, 1}};
};
InputTemplates ReadPostProcessor(const Config& config);
InputTemplates BertTemplates(int32_t cls, int32_t sep);
InputTemplates RobertaTemplates(int32_t cls, int32_t sep);

// Rewrites one token's text in place, and may hold some of it back. With `flush`, the text is only
// what earlier steps had held, and the step must give up its own. Steps have state, so each stream
// works on copies.
using DecoderStage = std::function<void(std::string& text, bool flush)>;
std::vector<DecoderStage> ReadDecoder(const Config& config);
// transformers' `clean_up_tokenization_spaces`.
void AppendSpaceCleanUp(std::vector<DecoderStage>& steps);
// Drops white space from both ends of the whole text.
DecoderStage TrimStage();

}  // namespace tessera
