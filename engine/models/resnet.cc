// ResNet (He et al., 2015) as a classifier: a linear map of the last stage's mean.
#include <utility>

#include "engine/layers/patches.h"
#include "engine/layers/resnet_backbone.h"
#include "engine/models/vision_model.h"

namespace tessera {

absl::StatusOr<VisionModel> BuildResNet(const Config& config, const Checkpoint& weights) {
  const ResNetConfig c = ReadResNetConfig(config);
  Builder builder;
  const Scope root(builder, weights);
  const Value x = ResNetFeatures(root.OptionalPrefix("resnet"), c, Pixels(builder, config)).back();
  const Value logits = Linear(root / "classifier.1", Mean(x));
  TESSERA_ASSIGN_OR_RETURN(Graph graph, builder.Finish({logits}));
  return VisionModel{.kind = VisionModel::Kind::kClassifier,
                     .graph = std::move(graph),
                     .labels = logits.channels()};
}

}  // namespace tessera
