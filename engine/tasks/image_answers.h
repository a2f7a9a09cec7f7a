// From the outputs of vision graphs to boxes and masks, as transformers' post-processing makes
// them. `source` is the size of the upright picture, and `names` has a name per label. An output
// that is not finite is an error.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "engine/base/tensor.h"
#include "engine/image/image.h"
#include "engine/tasks/requests.h"

namespace tessera {

// A detector's query, with its best label other than "no object".
struct KeptQuery {
  int index = 0;
  Label label;
};

// The queries whose score is above `threshold`, in their own order.
absl::StatusOr<std::vector<KeptQuery>> ConfidentQueries(const HostTensor& class_logits,
                                                        float threshold,
                                                        std::span<const std::string> names);

// Best first. As in the reference, a box may jut out of the picture.
absl::StatusOr<DetectResponse> Detections(std::vector<KeptQuery> queries, const HostTensor& boxes,
                                          ImageSize source);

// A segment per label that wins a pixel, with the id label + 1. Its score is the mean over its
// pixels of that label's probability, resized from the grid as the logits are.
absl::StatusOr<SegmentResponse> SemanticSegments(const HostTensor& logits, ImageSize source,
                                                 std::span<const std::string> names);

// Each pixel goes to the query whose mask probability times score is highest there. A query that
// loses too much of its mask to others is dropped, and its pixels are left unassigned. Segments of
// one label are not merged. `mask_logits` has a grid per query.
absl::StatusOr<SegmentResponse> PanopticSegments(std::span<const KeptQuery> queries,
                                                 std::span<const HostTensor> mask_logits,
                                                 ImageSize source);

}  // namespace tessera
