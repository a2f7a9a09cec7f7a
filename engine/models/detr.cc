// DETR (Carion et al., 2020) as a detector: a class and a box for each query, with no suppression.
#include <utility>

#include "engine/layers/detr_transformer.h"
#include "engine/layers/patches.h"
#include "engine/models/vision_model.h"

namespace tessera {

absl::StatusOr<VisionModel> BuildDetr(const Config& config, const Checkpoint& weights) {
  const DetrConfig c = ReadDetrConfig(config);
  Builder builder;
  const DetrValues v = DetrDetector(Scope(builder, weights), c, Pixels(builder, config));
  TESSERA_ASSIGN_OR_RETURN(Graph graph, builder.Finish({v.class_logits, v.boxes}));
  return VisionModel{.kind = VisionModel::Kind::kDetector,
                     .graph = std::move(graph),
                     .labels = v.class_logits.channels() - 1};
}

}  // namespace tessera
