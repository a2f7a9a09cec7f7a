// From an image file to the answer, on tiny checkpoints with random weights. The golden values come
// from tests/reference/vision_tasks.py.
#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/image/codec.h"
#include "engine/tasks/image_answers.h"
#include "engine/tasks/served_model.h"
#include "engine/weights/config.h"
#include "tests/support/backends/backends.h"
#include "tests/support/checkpoints/edited_model.h"
#include "tests/support/serving/serving.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr absl::StatusCode kInvalid = absl::StatusCode::kInvalidArgument;
constexpr ImageSize kSceneSize = {517, 333};  // The file is stored on its side.
constexpr double kScoreTolerance = 1e-4;

Backend& VisionBackend() { return TestBackend(BackendNames().front()); }

// `name` is a folder in tests/data/models, unless it is an absolute path.
struct ServedVision {
  explicit ServedVision(const std::filesystem::path& name,
                        Precision precision = Precision::kFloat32)
      : model(LoadModel(TestData("models") / name, VisionBackend(), {{precision}}).value()),
        serving(*model, VisionBackend()) {}

  Serving* operator->() { return &serving; }

  std::unique_ptr<ServedModel> model;
  Serving serving;
};

std::string TaskFile(std::string_view name) { return ReadBytes(TestData("images/tasks") / name); }
std::string Scene() { return TaskFile("scene.png"); }
std::string Format(std::string_view name) { return ReadBytes(TestData("images/formats") / name); }

std::string Grey(ImageSize size) {
  Image image(size);
  std::ranges::fill(image.samples(), 128);
  return EncodePng(image);
}

std::vector<Config> Golden(std::string_view list) {
  std::vector<Config> cases = Config::Parse(TaskFile("golden.json"), "golden")->Children(list);
  EXPECT_FALSE(cases.empty());
  return cases;
}

template <typename Item>
std::vector<Label> LabelsOf(const std::vector<Item>& items) {
  std::vector<Label> labels(items.size());
  std::ranges::transform(items, labels.begin(), &Item::label);
  return labels;
}

// Every bit of the labels and scores, as text.
std::string Exactly(const std::vector<Label>& labels) {
  std::string text;
  for (const Label& label : labels) text += Cat(label.name, std::bit_cast<int>(label.score), " ");
  return text;
}

void ExpectLabels(const std::vector<Label>& labels, const Config& golden) {
  constexpr const char* kNames[] = {"ant", "bee", "cat", "dog", "eel", "fox", "gnu"};
  const std::vector<int> ids = golden.Ints("labels");
  ASSERT_EQ(labels.size(), ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    EXPECT_EQ(labels[i].label_id, ids[i]);
    EXPECT_EQ(labels[i].name, kNames[ids[i]]);
    EXPECT_NEAR(labels[i].score, golden.Floats("scores")[i], kScoreTolerance);
  }
}

void ExpectSegments(const SegmentResponse& response, const Config& golden) {
  ExpectLabels(LabelsOf(response.segments), golden);
  ASSERT_OK_AND_ASSIGN(const Mask mask, DecodeMask(response.mask));
  ASSERT_OK_AND_ASSIGN(const Mask expected, DecodeMask(TaskFile(golden.String("mask"))));
  ASSERT_EQ(mask.size(), expected.size());
  EXPECT_EQ(mask.size(), (ImageSize{response.width, response.height}));

  const uint16_t* ids = mask.row(0);
  const uint16_t* expected_ids = expected.row(0);
  const int64_t pixels = mask.size().pixels();
  int64_t different = 0;
  for (int64_t i = 0; i < pixels; ++i) different += ids[i] != expected_ids[i];
  // Where two classes all but tie, rounding decides.
  EXPECT_LE(different, pixels / 20000);

  std::vector<int> segment_ids;
  for (const SegmentInfo& segment : response.segments) {
    segment_ids.push_back(segment.segment_id);
    EXPECT_EQ(segment.area, std::count(ids, ids + pixels, segment.segment_id));
  }
  EXPECT_EQ(segment_ids, golden.Ints("ids"));
}

TEST(ClassifyImageTest, MatchesTransformers) {
  for (const Config& golden : Golden("classify")) {
    SCOPED_TRACE(golden.String("model"));
    ClassifyRequest request{{{.image = Scene()}}};
    if (golden.Has("max_patches")) request.max_patches = golden.Int("max_patches");
    ASSERT_OK_AND_ASSIGN(const auto response,
                         ServedVision(golden.String("model"))->Classify(request));
    ExpectLabels(response.results.at(0).labels, golden);
  }
}

TEST(ClassifyImageTest, ManyInputsGetInOrderWhatEachGetsAlone) {
  ServedVision vit("vit", Precision::kInt8);
  const std::vector<std::string> files = {Format("rgb.png"), Format("turned.jpg"),
                                          Format("ramp16.png")};
  ClassifyRequest request{.top_k = 3, .max_patches = 12};
  std::vector<std::string> alone;
  for (const std::string& file : files) {
    request.inputs = {{.image = file}};
    alone.push_back(Exactly(vit->Classify(request).value().results.at(0).labels));
  }
  ASSERT_NE(alone[0], alone[1]);

  request.inputs.clear();
  for (int i = 0; i < 70; ++i) request.inputs.push_back({.image = files[i % 3]});
  ASSERT_OK_AND_ASSIGN(const ClassifyResponse response, vit->Classify(request));
  ASSERT_EQ(response.results.size(), 70);
  for (int i = 0; i < 70; ++i) EXPECT_EQ(Exactly(response.results[i].labels), alone[i % 3]) << i;

  request.inputs[67].image = "text";
  EXPECT_THAT(vit->Classify(request), FailsWith(kInvalid, "inputs[67].image: not a JPEG"));
}

// Counts the floats that it is handed, and fails them.
struct MeasuringJob : Job {
  void Forward(Runner& /*runner*/, std::vector<Tensors> items,
               Callback<std::vector<Tensors>> done) override {
    for (const Tensors& item : items) floats += item[0].size();
    done(absl::CancelledError());
  }
  void Decode(Decoder& /*decoder*/, std::vector<DecodeRequest> /*requests*/,
              Callback<std::vector<Decoded>> /*done*/) override {
    ADD_FAILURE();
  }

  size_t floats = 0;
};

TEST(ClassifyImageTest, DecodesOnlyAFewLargeInputsAtATime) {
  const EditedModel large("vit");
  large.Set("preprocessor_config.json", R"({"size": 1024})");
  const auto job = std::make_shared<MeasuringJob>();
  absl::Status status;
  ServedVision(large.path())
      .model->Classify({std::vector(1000, ClassifyInput{.image = Format("rgb.png")})}, job,
                       [&](const auto& response) { status = response.status(); });
  EXPECT_EQ(status, absl::CancelledError());
  EXPECT_EQ(job->floats, 3 * (1024 * 1024 * 3));
}

TEST(ClassifyImageTest, NamesWhatIsWrongWithARequest) {
  ServedVision vit("vit");
  const ClassifyInput good = {.image = Format("rgb.png")};
  EXPECT_THAT(vit->Classify({}), FailsWith(kInvalid, "inputs is empty"));
  EXPECT_THAT(vit->Classify({std::vector(4097, good)}), FailsWith(kInvalid, "limit is 4096"));
  EXPECT_THAT(vit->Classify({{good, {.text = "hi"}}}), FailsWith(kInvalid, "inputs[1] has text"));
  EXPECT_THAT(vit->Classify({{good, {}}}), FailsWith(kInvalid, "inputs[1] has no image"));
  EXPECT_THAT(vit->Classify({{good}, 0}), FailsWith(kInvalid, "top_k is 0"));
  EXPECT_THAT(vit->Classify({{good}, 1, 0}), FailsWith(kInvalid, "max_patches is 0"));
  EXPECT_THAT(vit->Classify({{good}, 1, 4097}), FailsWith(kInvalid, "1 to 4096"));
  EXPECT_THAT(ServedVision("resnet")->Classify({{good}, 1, 9}), FailsWith(kInvalid, "no patches"));
  EXPECT_THAT(vit->Detect({Scene()}), FailsWith(kInvalid, "cannot detect"));
}

TEST(ClassifyImageTest, KeepsInsideTheModelsSizes) {
  const EditedModel unresized("navit");
  unresized.Set("preprocessor_config.json", R"({"do_resize": false})");
  ServedVision navit(unresized.path());
  EXPECT_OK(navit->Classify({{{.image = Grey({64, 48})}}}));
  EXPECT_OK(navit->Classify({{{.image = Grey({900, 2})}}, 1, 4096}));
  EXPECT_THAT(navit->Classify({{{.image = Grey({48, 64})}}}), FailsWith(kInvalid, "at most 64x48"));
  EXPECT_THAT(navit->Classify({{{.image = Grey({7, 20})}}}), FailsWith(kInvalid, "at least 8"));
}

TEST(DetectTest, MatchesTransformers) {
  for (const Config& golden : Golden("detect")) {
    SCOPED_TRACE(golden.String("model"));
    ASSERT_OK_AND_ASSIGN(
        const DetectResponse response,
        ServedVision(golden.String("model"))->Detect({Scene(), golden.Float("threshold")}));
    EXPECT_EQ((ImageSize{response.width, response.height}), kSceneSize);
    ExpectLabels(LabelsOf(response.objects), golden);
    std::vector<double> corners;
    for (const auto& [label, box] : response.objects) {
      corners.insert(corners.end(), {box.x_min, box.y_min, box.x_max, box.y_max});
    }
    EXPECT_THAT(corners, ::testing::Pointwise(::testing::DoubleNear(0.05), golden.Floats("boxes")));
  }
}

TEST(DetectTest, OtherCallsChangeNothing) {
  ServedVision detr("detr", Precision::kInt8);
  const auto exactly = [](const DetectResponse& response) {
    return Cat(Exactly(LabelsOf(response.objects)),
               std::bit_cast<int>(response.objects.at(0).box.x_max));
  };
  const std::vector<DetectRequest> requests = {
      {Grey({30, 90}), 0}, {Scene(), 0}, {"text", 0}, {Grey({5000, 1}), 0}};
  const auto together = detr->Together(requests);
  EXPECT_THAT(together[2], FailsWith(kInvalid, "image: not a JPEG"));
  for (const int i : {0, 1, 3}) {
    ASSERT_OK(together[i]);
    EXPECT_EQ(exactly(*together[i]), exactly(detr->Detect(requests[i]).value()));
  }
}

TEST(DetectTest, ChecksTheThreshold) {
  ServedVision detr("detr");
  EXPECT_THAT(detr->Detect({Scene()}).value().objects, IsEmpty());
  for (const float threshold : {-0.1F, 50.0F, NAN}) {
    EXPECT_THAT(detr->Detect({Scene(), threshold}), FailsWith(kInvalid, "threshold is"));
  }
}

TEST(SegmentTest, MatchesTransformers) {
  for (const Config& golden : Golden("segment")) {
    SCOPED_TRACE(golden.String("model"));
    ASSERT_OK_AND_ASSIGN(const auto response,
                         ServedVision(golden.String("model"))->Segment({Scene()}));
    ExpectSegments(response, golden);
  }
}

TEST(SegmentTest, APanopticModelAlsoDetects) {
  EXPECT_THAT(ServedVision("detr-panoptic").model->info().tasks,
              ElementsAre(Task::kSegment, Task::kDetect));
}

TEST(SegmentTest, TheGridCoversTheWholePicture) {
  const EditedModel edited("dinov2");
  edited.Set("preprocessor_config.json", R"({"size": {"height": 48, "width": 44}})");
  EXPECT_EQ(ServedVision(edited.path())->Segment({Scene()}).value().mask,
            ServedVision("dinov2")->Segment({Scene()}).value().mask);  // 42x42: six whole patches.

  edited.Set("preprocessor_config.json", R"({"do_center_crop": true, "crop_size": 35})");
  EXPECT_THAT(LoadModel(edited.path(), VisionBackend(), {}),
              FailsWith(absl::StatusCode::kUnimplemented, "do_center_crop"));
}

HostTensor ToTensor(std::span<const double> values, Extent extent, int channels) {
  return HostTensor::OfFloats(std::vector<float>(values.begin(), values.end()), extent, channels);
}

TEST(PanopticSegmentsTest, DropsQueriesAsTransformersDoes) {
  const Config golden = Golden("discs").at(0);
  const std::vector<std::string> names = {"ant", "bee"};
  const HostTensor logits = ToTensor(golden.Floats("class_logits"), {1, 7}, 3);
  ASSERT_OK_AND_ASSIGN(const auto queries, ConfidentQueries(logits, 0.5F, names));
  const std::vector<double> all_masks = golden.Floats("mask_logits");
  Tensors masks;
  for (const KeptQuery& query : queries) {
    masks.push_back(ToTensor(std::span(all_masks).subspan(query.index * 96, 96), {8, 12}, 1));
  }
  ASSERT_OK_AND_ASSIGN(const auto response, PanopticSegments(queries, masks, {101, 67}));
  ExpectSegments(response, golden);

  masks[1].floats()[5] = NAN;
  EXPECT_THAT(PanopticSegments(queries, masks, {101, 67}),
              FailsWith(absl::StatusCode::kInternal, "not finite"));
}

TEST(PanopticSegmentsTest, WithoutQueriesEveryPixelIsUnassigned) {
  ASSERT_OK_AND_ASSIGN(const auto response, PanopticSegments({}, {}, {5, 3}));
  EXPECT_THAT(response.segments, IsEmpty());
  ASSERT_OK_AND_ASSIGN(const Mask mask, DecodeMask(response.mask));
  EXPECT_THAT(std::vector(mask.row(0), mask.row(3)), Each(0));
}

}  // namespace
}  // namespace tessera::testing
