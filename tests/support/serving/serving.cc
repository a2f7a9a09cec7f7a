#include "tests/support/serving/serving.h"

#include <memory>
#include <utility>

namespace tessera::testing {
namespace {

SchedulerOptions WithoutThreads(SchedulerOptions options) {
  options.threaded = false;
  return options;
}

}  // namespace

Serving::Serving(const ServedModel& model, Backend& backend, SchedulerOptions options)
    : model_(model),
      scheduler_(backend, WithoutThreads(std::move(options))),
      queue_(scheduler_.AddModel({.name = "test"})) {}

template <typename Response, typename Request, typename Call>
Serving::Results<Response> Serving::Run(const std::vector<Request>& requests, Call call) {
  Results<Response> results(requests.size(), absl::InternalError("the callback never ran"));
  for (size_t i = 0; i < requests.size(); ++i) {
    const absl::StatusOr<std::shared_ptr<ScheduledJob>> job = scheduler_.Admit(queue_);
    if (!job.ok()) {
      results[i] = job.status();
      continue;
    }
    (*job)->Start([&, i, job = std::shared_ptr<Job>(*job)](const absl::Status& status) {
      TESSERA_CHECK(status.ok());
      std::invoke(call, model_, requests[i], job, [&results, i](absl::StatusOr<Response> result) {
        results[i] = std::move(result);
      });
    });
  }
  while (scheduler_.Poll()) {
  }
  return results;
}

absl::StatusOr<TranslateResponse> Serving::Translate(const TranslateRequest& request) {
  return Together(std::vector{request})[0];
}

absl::StatusOr<GenerateResponse> Serving::Generate(const GenerateRequest& request,
                                                   const GenerateSink& sink) {
  return GenerateAll({request}, sink)[0];
}

absl::StatusOr<ClassifyResponse> Serving::Classify(const ClassifyRequest& request) {
  return Together(std::vector{request})[0];
}

absl::StatusOr<DetectResponse> Serving::Detect(const DetectRequest& request) {
  return Together(std::vector{request})[0];
}

absl::StatusOr<SegmentResponse> Serving::Segment(const SegmentRequest& request) {
  return Together(std::vector{request})[0];
}

Serving::Results<GenerateResponse> Serving::GenerateAll(
    const std::vector<GenerateRequest>& requests, const GenerateSink& sink) {
  return Run<GenerateResponse>(
      requests, [&](const ServedModel& model, const GenerateRequest& request,
                    const std::shared_ptr<Job>& job, Callback<GenerateResponse> done) {
        model.Generate(request, sink, job, std::move(done));
      });
}

Serving::Results<TranslateResponse> Serving::Together(
    const std::vector<TranslateRequest>& requests) {
  return Run<TranslateResponse>(requests, &ServedModel::Translate);
}

Serving::Results<GenerateResponse> Serving::Together(const std::vector<GenerateRequest>& requests) {
  return GenerateAll(requests, {});
}

Serving::Results<ClassifyResponse> Serving::Together(const std::vector<ClassifyRequest>& requests) {
  return Run<ClassifyResponse>(requests, &ServedModel::Classify);
}

Serving::Results<DetectResponse> Serving::Together(const std::vector<DetectRequest>& requests) {
  return Run<DetectResponse>(requests, &ServedModel::Detect);
}

Serving::Results<SegmentResponse> Serving::Together(const std::vector<SegmentRequest>& requests) {
  return Run<SegmentResponse>(requests, &ServedModel::Segment);
}

}  // namespace tessera::testing
