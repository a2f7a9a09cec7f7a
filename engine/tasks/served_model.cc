#include "engine/tasks/served_model.h"

namespace tessera {
namespace {

absl::Status Lacks(const ModelInfo& info, std::string_view ability) {
  return InvalidArgument("this model (", info.architecture, ") cannot ", ability);
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> ServedModel::Tokenize(std::string_view /*text*/) const {
  return Lacks(info(), "tokenize");
}

void ServedModel::Translate(const TranslateRequest& /*request*/,
                            const std::shared_ptr<Job>& /*job*/,
                            Callback<TranslateResponse> done) const {
  done(Lacks(info(), "translate"));
}

void ServedModel::Generate(const GenerateRequest& /*request*/, const GenerateSink& /*sink*/,
                           const std::shared_ptr<Job>& /*job*/,
                           Callback<GenerateResponse> done) const {
  done(Lacks(info(), "generate"));
}

void ServedModel::Classify(const ClassifyRequest& /*request*/, const std::shared_ptr<Job>& /*job*/,
                           Callback<ClassifyResponse> done) const {
  done(Lacks(info(), "classify"));
}

void ServedModel::Detect(const DetectRequest& /*request*/, const std::shared_ptr<Job>& /*job*/,
                         Callback<DetectResponse> done) const {
  done(Lacks(info(), "detect"));
}

void ServedModel::Segment(const SegmentRequest& /*request*/, const std::shared_ptr<Job>& /*job*/,
                          Callback<SegmentResponse> done) const {
  done(Lacks(info(), "segment"));
}

}  // namespace tessera
