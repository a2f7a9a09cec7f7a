#include "engine/models/model.h"

#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"

namespace tessera {
namespace {

struct Architecture {
  const char* name;  // As config.json spells it.
  absl::StatusOr<Model> (*build)(const Config&, const Checkpoint&);
};

template <auto kBuild>
absl::StatusOr<Model> Build(const Config& config, const Checkpoint& weights) {
  auto built = kBuild(config, weights);
  // A bad setting is the cause of whatever else went wrong.
  TESSERA_RETURN_IF_ERROR(config.status());
  if (!built.ok()) return built.status();
  return Model(*std::move(built));
}

constexpr Architecture kArchitectures[] = {
    {"BartForConditionalGeneration", Build<BuildBart>},
    {"BertForSequenceClassification", Build<BuildBertClassifier>},
    {"DetrForObjectDetection", Build<BuildDetr>},
    {"DetrForSegmentation", Build<BuildDetrPanoptic>},
    {"Dinov2ForSemanticSegmentation", Build<BuildDinov2Segmenter>},
    {"DistilBertForSequenceClassification", Build<BuildDistilBertClassifier>},
    {"GPT2LMHeadModel", Build<BuildGpt2>},
    {"LlamaForCausalLM", Build<BuildLlama>},
    {"LlamaForSequenceClassification", Build<BuildLlamaClassifier>},
    {"MarianMTModel", Build<BuildMarian>},
    {"MBartForConditionalGeneration", Build<BuildMBart>},
    {"NaViT", Build<BuildNaVit>},
    {"PegasusForConditionalGeneration", Build<BuildPegasus>},
    {"ResNetForImageClassification", Build<BuildResNet>},
    {"SegformerForSemanticSegmentation", Build<BuildSegformer>},
    {"T5ForConditionalGeneration", Build<BuildT5>},
    {"T5WithLMHeadModel", Build<BuildT5>},
    {"ViTForImageClassification", Build<BuildVit>},
};

absl::StatusOr<const Architecture*> Find(const Config& config) {
  const std::vector<std::string> wanted = config.Strings("architectures");
  TESSERA_RETURN_IF_ERROR(config.status());
  for (const std::string& name : wanted) {
    for (const Architecture& architecture : kArchitectures) {
      if (name == architecture.name) return &architecture;
    }
  }
  std::vector<std::string> known;
  for (const Architecture& architecture : kArchitectures) known.emplace_back(architecture.name);
  return Unsupported("config.json: architectures is [", absl::StrJoin(wanted, ", "),
                     "]; the supported ones are ", absl::StrJoin(known, ", "));
}

}  // namespace

absl::StatusOr<std::string> FindArchitecture(const Config& config) {
  TESSERA_ASSIGN_OR_RETURN(const Architecture* architecture, Find(config));
  return architecture->name;
}

absl::StatusOr<Model> BuildModel(const Config& config, const Checkpoint& weights) {
  TESSERA_ASSIGN_OR_RETURN(const Architecture* architecture, Find(config));
  return architecture->build(config, weights);
}

}  // namespace tessera
