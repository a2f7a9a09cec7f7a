// What a vision architecture builds: its graphs, what their outputs mean, and which images fit.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/base/status.h"
#include "engine/base/tensor.h"
#include "engine/graph/graph.h"
#include "engine/weights/checkpoint.h"
#include "engine/weights/config.h"

namespace tessera {

// The sizes, in pixels after preprocessing, that a graph takes. Any size within them works, and
// images of different sizes share a batch.
struct ImageLimits {
  // The side of a patch, or 0 for a convolutional model. A model with patches takes any grid of
  // them, so it can run at an image's own aspect ratio under a budget of patches. Each side needs
  // at least one patch, and pixels past the last whole patch are ignored.
  int patch_size = 0;
  // Below this, some feature map would be empty.
  int smallest_side = 1;
  // Set where position tables are indexed instead of resized. The caller must keep within it.
  std::optional<Extent> largest;
};

// The outputs of a detector's graph.
enum DetectorOutput : uint8_t {
  kClassLogits,  // [queries, labels + 1], for a softmax. The last channel means "no object".
  kBoxes,        // [queries, 4]: centre x, centre y, width and height, as fractions of the image.
  // Only for VisionModel::Kind::kPanopticSegmenter:
  kMaskQueries,      // [queries, channels]
  kFirstMaskContext  // This and all later outputs are the same for every query of the image.
};

struct VisionModel {
  // What `graph` outputs.
  enum class Kind : uint8_t {
    kClassifier,         // Logits, [1, labels].
    kSemanticSegmenter,  // Logits on a grid coarser than the image, [height * width, labels].
    kDetector,           // kClassLogits and kBoxes.
    kPanopticSegmenter,  // All of DetectorOutput.
  };

  Kind kind = Kind::kClassifier;
  // Its one input is normalised pixels: float32, the image's height and width, 3 channels.
  Graph graph;
  // For kPanopticSegmenter. An item is one query. Its inputs are that query's row of kMaskQueries
  // (extent 1 x 1), then the image's outputs from kFirstMaskContext on, in order and with their
  // extents. Its one output is the query's mask logits on a coarser grid, [height * width, 1].
  std::optional<Graph> mask_graph;
  int labels = 0;  // As the weights have them, "no object" left out.
  ImageLimits limits;
};

absl::StatusOr<VisionModel> BuildVit(const Config& config, const Checkpoint& weights);
absl::StatusOr<VisionModel> BuildNaVit(const Config& config, const Checkpoint& weights);
absl::StatusOr<VisionModel> BuildResNet(const Config& config, const Checkpoint& weights);
absl::StatusOr<VisionModel> BuildDetr(const Config& config, const Checkpoint& weights);
absl::StatusOr<VisionModel> BuildDetrPanoptic(const Config& config, const Checkpoint& weights);
absl::StatusOr<VisionModel> BuildSegformer(const Config& config, const Checkpoint& weights);
absl::StatusOr<VisionModel> BuildDinov2Segmenter(const Config& config, const Checkpoint& weights);

}  // namespace tessera
