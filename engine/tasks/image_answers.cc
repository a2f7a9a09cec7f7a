#include "engine/tasks/image_answers.h"

#include <algorithm>
#include <utility>

#include "engine/image/codec.h"
#include "engine/image/upsample.h"

namespace tessera {
namespace {

// The defaults of transformers' post_process_panoptic_segmentation.
constexpr float kMaskThreshold = 0.5F;
constexpr float kLeastShareKept = 0.8F;

absl::Status CheckFinite(const HostTensor& output) {
  if (AllFinite(output)) return absl::OkStatus();
  return absl::InternalError("the model gave an output that is not finite");
}

// How many pixels of `channel`, resized to `scratch`, reach kMaskThreshold: those at which it beats
// a constant.
int64_t ClaimedArea(const HostTensor& strengths, int channel, Mask& scratch) {
  const HostTensor contest(ElementType::kFloat32, strengths.extent(), 2);
  for (int i = 0; i < contest.rows(); ++i) {
    contest.row(i)[0] = strengths.row(i)[channel];
    contest.row(i)[1] = kMaskThreshold;
  }
  return UpsampleArgmax(contest, Values::kPlain, scratch)[0].area;
}

}  // namespace

absl::StatusOr<std::vector<KeptQuery>> ConfidentQueries(const HostTensor& class_logits,
                                                        float threshold,
                                                        std::span<const std::string> names) {
  TESSERA_RETURN_IF_ERROR(CheckFinite(class_logits));
  const HostTensor probabilities = Softmax(class_logits);
  std::vector<KeptQuery> queries;
  for (int i = 0; i < probabilities.rows(); ++i) {
    const std::span<float> scores = probabilities.row(i).first(names.size());
    const int best = static_cast<int>(std::ranges::max_element(scores) - scores.begin());
    if (scores[best] > threshold) queries.push_back({i, {best, names[best], scores[best]}});
  }
  return queries;
}

absl::StatusOr<DetectResponse> Detections(std::vector<KeptQuery> queries, const HostTensor& boxes,
                                          ImageSize source) {
  TESSERA_RETURN_IF_ERROR(CheckFinite(boxes));
  std::ranges::sort(queries, {}, [](const KeptQuery& query) {
    return std::pair(-query.label.score, query.index);
  });
  DetectResponse response{source.width, source.height};
  const auto width = static_cast<float>(source.width);
  const auto height = static_cast<float>(source.height);
  for (const KeptQuery& query : queries) {
    const std::span<float> box = boxes.row(query.index);
    response.objects.push_back({query.label,
                                {.x_min = (box[0] - box[2] / 2) * width,
                                 .y_min = (box[1] - box[3] / 2) * height,
                                 .x_max = (box[0] + box[2] / 2) * width,
                                 .y_max = (box[1] + box[3] / 2) * height}});
  }
  return response;
}

absl::StatusOr<SegmentResponse> SemanticSegments(const HostTensor& logits, ImageSize source,
                                                 std::span<const std::string> names) {
  TESSERA_RETURN_IF_ERROR(CheckFinite(logits));
  Mask mask(source);
  const std::vector<Territory> territories = UpsampleArgmax(logits, Values::kLogits, mask);
  SegmentResponse response{source.width, source.height, EncodePng(mask)};
  for (int label = 0; label < logits.channels(); ++label) {
    const auto [area, probability] = territories[label];
    if (area == 0) continue;
    const auto score = static_cast<float>(probability / static_cast<double>(area));
    response.segments.push_back({label + 1, {label, names[label], score}, area});
  }
  return response;
}

absl::StatusOr<SegmentResponse> PanopticSegments(std::span<const KeptQuery> queries,
                                                 std::span<const HostTensor> mask_logits,
                                                 ImageSize source) {
  SegmentResponse response{source.width, source.height};
  Mask mask(source);
  if (queries.empty()) {
    std::ranges::fill(mask.samples(), 0);
    response.mask = EncodePng(mask);
    return response;
  }

  const int count = static_cast<int>(queries.size());
  const HostTensor strengths(ElementType::kFloat32, mask_logits[0].extent(), count);
  for (int k = 0; k < count; ++k) {
    TESSERA_RETURN_IF_ERROR(CheckFinite(mask_logits[k]));
    const HostTensor probabilities = Sigmoid(mask_logits[k]);
    for (int i = 0; i < strengths.rows(); ++i) {
      strengths.row(i)[k] = probabilities.floats()[i] * queries[k].label.score;
    }
  }
  std::vector<int64_t> claimed(count);
  for (int k = 0; k < count; ++k) claimed[k] = ClaimedArea(strengths, k, mask);
  const std::vector<Territory> won = UpsampleArgmax(strengths, Values::kPlain, mask);

  std::vector<uint16_t> segment_ids(count + 1);  // By the mask's value.
  for (int k = 0; k < count; ++k) {
    const auto area = static_cast<float>(won[k].area);
    if (claimed[k] == 0 || area / static_cast<float>(claimed[k]) <= kLeastShareKept) continue;
    segment_ids[k + 1] = response.segments.size() + 1;
    response.segments.push_back({segment_ids[k + 1], queries[k].label, won[k].area});
  }
  if (response.segments.size() < queries.size()) {
    for (uint16_t& id : mask.samples()) id = segment_ids[id];
  }
  response.mask = EncodePng(mask);
  return response;
}

}  // namespace tessera
