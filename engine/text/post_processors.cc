#include <algorithm>

#include "engine/text/steps.h"
#include "engine/text/vocabulary.h"

namespace tessera {
namespace {

InputPart Special(int32_t id, int32_t type_id) { return {InputPart::kSpecialToken, type_id, id}; }

std::vector<InputPart> ReadTemplate(const Config& step, std::string_view key) {
  std::vector<InputPart> parts;
  for (const Config& item : step.Children(key)) {
    if (item.Has("Sequence")) {
      const Config text = item.Child("Sequence");
      const bool first = text.String("id") == "A";
      if (!first && key == "single") text.Refuse("id");
      parts.push_back(
          {first ? InputPart::kFirstText : InputPart::kSecondText, text.Int("type_id")});
      continue;
    }
    const Config token = item.Child("SpecialToken");
    const Config entry = step.Child("special_tokens").Child(token.String("id"));
    if (!entry.Has("ids")) token.Refuse("id", "special_tokens does not list it");
    for (const int id : entry.Ints("ids")) parts.push_back(Special(id, token.Int("type_id")));
  }
  // The limit on tokens counts each text once.
  for (const auto kind : {InputPart::kFirstText, InputPart::kSecondText}) {
    if (std::ranges::count(parts, kind, &InputPart::kind) > 1)
      step.Refuse(key, "it repeats a text");
  }
  return parts;
}

}  // namespace

InputTemplates BertTemplates(int32_t cls, int32_t sep) {
  const InputPart first = {InputPart::kFirstText, 0};
  return {{Special(cls, 0), first, Special(sep, 0)},
          {Special(cls, 0), first, Special(sep, 0), {InputPart::kSecondText, 1}, Special(sep, 1)}};
}

InputTemplates RobertaTemplates(int32_t cls, int32_t sep) {
  InputTemplates templates = BertTemplates(cls, sep);
  templates.pair = templates.single;
  templates.pair.insert(templates.pair.end(),
                        {Special(sep, 0), {InputPart::kSecondText, 0}, Special(sep, 0)});
  return templates;
}

InputTemplates ReadPostProcessor(const Config& config) {
  InputTemplates templates;
  int count = 0;
  for (const Config& step : FlattenSteps(config, "processors")) {
    const std::string type = step.String("type");
    if (type == "ByteLevel") continue;  // It only moves offsets.
    if (++count > 1) {
      step.Refuse("type", "another step has added special tokens already");
    } else if (type == "TemplateProcessing") {
      templates = {ReadTemplate(step, "single"), ReadTemplate(step, "pair")};
    } else if (type == "BertProcessing") {
      templates = BertTemplates(ReadIdOfPair(step, "cls"), ReadIdOfPair(step, "sep"));
    } else if (type == "RobertaProcessing") {
      templates = RobertaTemplates(ReadIdOfPair(step, "cls"), ReadIdOfPair(step, "sep"));
    } else {
      step.Refuse("type");
    }
  }
  return templates;
}

}  // namespace tessera
