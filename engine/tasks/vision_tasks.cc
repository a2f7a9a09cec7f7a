#include "engine/tasks/vision_tasks.h"

#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/runtime/runner.h"
#include "engine/tasks/image_answers.h"
#include "engine/tasks/image_input.h"
#include "engine/tasks/labels.h"
#include "engine/tasks/text_input.h"

namespace tessera {
namespace {

// Ends the call if `status` is an error, and returns whether it did.
template <typename Result>
bool Fails(const absl::Status& status, Callback<Result>& done) {
  if (!status.ok()) done(status);
  return !status.ok();
}

// What every vision task holds.
struct Parts {
  ModelInfo info;
  ImageInput input;
  std::unique_ptr<Runner> runner;
  std::unique_ptr<Runner> mask_runner;  // Only for a panoptic segmenter.
};

class VisionTask : public ServedModel {
 public:
  explicit VisionTask(Parts parts) : parts_(std::move(parts)) {}

  const ModelInfo& info() const override { return parts_.info; }

  std::vector<std::pair<std::string, Runner*>> runners() const override {
    std::vector<std::pair<std::string, Runner*>> all = {{"image", parts_.runner.get()}};
    if (parts_.mask_runner) all.emplace_back("masks", parts_.mask_runner.get());
    return all;
  }

 protected:
  struct Seen {
    Tensors outputs;
    ImageSize source;
  };

  const Parts& parts() const { return parts_; }

  // Runs the graph on a request's one image.
  void Look(std::string_view file, Job& job, Callback<Seen> done) const {
    absl::StatusOr<PreparedImage> image = parts_.input.Prepare(file);
    if (Fails(WithContext(image.status(), "image"), done)) return;
    job.Forward(*parts_.runner, {{image->pixels}},
                [source = image->source,
                 done = std::move(done)](absl::StatusOr<std::vector<Tensors>> outputs) mutable {
                  if (Fails(outputs.status(), done)) return;
                  done(Seen{std::move(outputs->front()), source});
                });
  }

 private:
  Parts parts_;
};

class ImageClassifier : public VisionTask {
 public:
  ImageClassifier(Parts parts, Labeler labeler)
      : VisionTask(std::move(parts)), labeler_(std::move(labeler)) {}

  void Classify(const ClassifyRequest& request, const std::shared_ptr<Job>& job,
                Callback<ClassifyResponse> done) const override {
    const absl::StatusOr<int> top_k = Validate(request);
    if (Fails(top_k.status(), done)) return;
    RunGroup(request.inputs,
             std::make_unique<Call>(Call{job, std::move(done), *top_k, request.max_patches}));
  }

 private:
  static constexpr size_t kMaxImages = 4096;
  // A small file can become megabytes of floats, so a request's images are decoded and run a group
  // at a time. A group ends at either of these.
  static constexpr size_t kGroupImages = 32;
  static constexpr size_t kGroupFloats = 8 << 20;

  struct Call {
    std::shared_ptr<Job> job;
    Callback<ClassifyResponse> done;
    int top_k = 0;
    std::optional<int> max_patches;
    std::vector<ClassifyInput> later;  // After the first group; the request need not outlive it.
    ClassifyResponse response;
  };

  static std::string Field(size_t index) { return Cat("inputs[", index, "]"); }

  // Gives the number of labels to return.
  absl::StatusOr<int> Validate(const ClassifyRequest& request) const {
    TESSERA_RETURN_IF_ERROR(CheckCount("inputs", request.inputs.size(), kMaxImages));
    for (size_t i = 0; i < request.inputs.size(); ++i) {
      const ClassifyInput& input = request.inputs[i];
      if (input.text || input.text_pair) {
        return InvalidArgument(Field(i), " has text, but this model classifies images");
      }
      if (!input.image) return InvalidArgument(Field(i), " has no image");
    }
    TESSERA_RETURN_IF_ERROR(parts().input.CheckMaxPatches(request.max_patches));
    return CheckTopK(request.top_k);
  }

  // Runs the first group of `inputs`, and then the others.
  void RunGroup(std::span<const ClassifyInput> inputs, std::unique_ptr<Call> call) const {
    const size_t first = call->response.results.size();
    std::vector<Tensors> items;
    for (size_t floats = 0; !inputs.empty() && items.size() < kGroupImages && floats < kGroupFloats;
         inputs = inputs.subspan(1)) {
      const absl::StatusOr<PreparedImage> image =
          parts().input.Prepare(*inputs.front().image, call->max_patches);
      const std::string field = Cat(Field(first + items.size()), ".image");
      if (Fails(WithContext(image.status(), field), call->done)) return;
      floats += image->pixels.size();
      items.push_back({image->pixels});
    }
    if (first == 0) {
      call->later.assign(inputs.begin(), inputs.end());
      inputs = call->later;
    }

    const std::shared_ptr<Job> job = call->job;
    job->Forward(*parts().runner, std::move(items),
                 [this, inputs,
                  call = std::move(call)](absl::StatusOr<std::vector<Tensors>> outputs) mutable {
                   if (Fails(outputs.status(), call->done)) return;
                   if (Fails(AddResults(*outputs, *call), call->done)) return;
                   if (inputs.empty()) {
                     call->done(std::move(call->response));
                   } else {
                     RunGroup(inputs, std::move(call));
                   }
                 });
  }

  absl::Status AddResults(std::span<const Tensors> outputs, Call& call) const {
    for (const Tensors& output : outputs) {
      absl::StatusOr<std::vector<Label>> labels = labeler_.Best(output[0].floats(), call.top_k);
      if (!labels.ok()) return WithContext(labels.status(), Field(call.response.results.size()));
      call.response.results.push_back({*std::move(labels)});
    }
    return absl::OkStatus();
  }

  Labeler labeler_;
};

class SemanticSegmenter : public VisionTask {
 public:
  using VisionTask::VisionTask;

  void Segment(const SegmentRequest& request, const std::shared_ptr<Job>& job,
               Callback<SegmentResponse> done) const override {
    Look(request.image, *job, [this, done = std::move(done)](absl::StatusOr<Seen> seen) mutable {
      if (Fails(seen.status(), done)) return;
      done(SemanticSegments(seen->outputs[0], seen->source, info().labels));
    });
  }
};

class Detector : public VisionTask {
 public:
  using VisionTask::VisionTask;

  void Detect(const DetectRequest& request, const std::shared_ptr<Job>& job,
              Callback<DetectResponse> done) const override {
    const float threshold = request.threshold.value_or(kDefaultThreshold);
    if (const bool valid = threshold >= 0 && threshold <= 1; !valid) {
      done(InvalidArgument("threshold is ", threshold, "; it must be 0 to 1"));
      return;
    }
    Look(request.image, *job,
         [this, threshold, done = std::move(done)](absl::StatusOr<Seen> seen) mutable {
           const absl::StatusOr<std::vector<KeptQuery>> queries = Keep(seen, threshold);
           if (Fails(queries.status(), done)) return;
           done(Detections(*queries, seen->outputs[kBoxes], seen->source));
         });
  }

 protected:
  static constexpr float kDefaultThreshold = 0.5F;

  absl::StatusOr<std::vector<KeptQuery>> Keep(const absl::StatusOr<Seen>& seen,
                                              float threshold) const {
    TESSERA_RETURN_IF_ERROR(seen.status());
    return ConfidentQueries(seen->outputs[kClassLogits], threshold, info().labels);
  }
};

class PanopticSegmenter : public Detector {
 public:
  using Detector::Detector;

  void Segment(const SegmentRequest& request, const std::shared_ptr<Job>& job,
               Callback<SegmentResponse> done) const override {
    Look(request.image, *job,
         [this, job, done = std::move(done)](absl::StatusOr<Seen> seen) mutable {
           absl::StatusOr<std::vector<KeptQuery>> queries = Keep(seen, kDefaultThreshold);
           if (Fails(queries.status(), done)) return;
           if (queries->empty()) {
             done(PanopticSegments({}, {}, seen->source));
           } else {
             RunMaskHead(*seen, *std::move(queries), *job, std::move(done));
           }
         });
  }

 private:
  void RunMaskHead(const Seen& seen, std::vector<KeptQuery> queries, Job& job,
                   Callback<SegmentResponse> done) const {
    const HostTensor& embeddings = seen.outputs[kMaskQueries];
    std::vector<Tensors> items;
    for (const KeptQuery& query : queries) {
      Tensors& item = items.emplace_back();
      item.push_back(
          HostTensor::OfFloats(embeddings.row(query.index), {1, 1}, embeddings.channels()));
      item.insert(item.end(), seen.outputs.begin() + kFirstMaskContext, seen.outputs.end());
    }
    job.Forward(*parts().mask_runner, std::move(items),
                [source = seen.source, queries = std::move(queries),
                 done = std::move(done)](absl::StatusOr<std::vector<Tensors>> outputs) mutable {
                  if (Fails(outputs.status(), done)) return;
                  Tensors masks;
                  for (const Tensors& output : *outputs) masks.push_back(output[0]);
                  done(PanopticSegments(queries, masks, source));
                });
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<ServedModel>> LoadVisionTask(
    VisionModel model, std::string architecture, const Config& config,
    const std::filesystem::path& folder, Backend& backend, const LoadOptions& options) {
  using Kind = VisionModel::Kind;
  constexpr int kMaxSegmentId = std::numeric_limits<uint16_t>::max();
  if (model.kind == Kind::kSemanticSegmenter && model.labels > kMaxSegmentId) {
    return Unsupported("the model has ", model.labels, " labels; a mask holds ", kMaxSegmentId);
  }
  Parts parts;
  TESSERA_ASSIGN_OR_RETURN(const Config preprocessor,
                           Config::Load(folder / "preprocessor_config.json"));
  const std::string model_type = config.String("model_type", absl::AsciiStrToLower(architecture));
  TESSERA_ASSIGN_OR_RETURN(parts.input, ImageInput::Create(preprocessor, model_type, model));
  parts.info.architecture = std::move(architecture);
  TESSERA_ASSIGN_OR_RETURN(parts.info.labels, LabelNames(config, model.labels, options.labels));
  TESSERA_ASSIGN_OR_RETURN(parts.runner,
                           Runner::Create(std::move(model.graph), backend, options.compile));

  if (model.kind == Kind::kClassifier) {
    parts.info.tasks = {Task::kClassifyImage};
    parts.info.patch_size = model.limits.patch_size;
    TESSERA_ASSIGN_OR_RETURN(Labeler labeler,
                             Labeler::Create(config, model.labels, options.labels));
    return std::make_unique<ImageClassifier>(std::move(parts), std::move(labeler));
  }
  if (model.kind == Kind::kSemanticSegmenter) {
    parts.info.tasks = {Task::kSegment};
    return std::make_unique<SemanticSegmenter>(std::move(parts));
  }
  if (model.kind == Kind::kDetector) {
    parts.info.tasks = {Task::kDetect};
    return std::make_unique<Detector>(std::move(parts));
  }
  parts.info.tasks = {Task::kSegment, Task::kDetect};
  TESSERA_ASSIGN_OR_RETURN(parts.mask_runner,
                           Runner::Create(*std::move(model.mask_graph), backend, options.compile));
  return std::make_unique<PanopticSegmenter>(std::move(parts));
}

}  // namespace tessera
