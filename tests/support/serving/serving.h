#pragma once

#include <vector>

#include "engine/tasks/served_model.h"
#include "server/scheduler/scheduler.h"

namespace tessera::testing {

// Serves one model through the real scheduler, on the calling thread. Each call returns when its
// requests are done. The model and the back end must outlive it.
class Serving {
 public:
  template <typename Response>
  using Results = std::vector<absl::StatusOr<Response>>;

  Serving(const ServedModel& model, Backend& backend, SchedulerOptions options = {});

  absl::StatusOr<TranslateResponse> Translate(const TranslateRequest& request);
  absl::StatusOr<GenerateResponse> Generate(const GenerateRequest& request,
                                            const GenerateSink& sink = {});
  absl::StatusOr<ClassifyResponse> Classify(const ClassifyRequest& request);
  absl::StatusOr<DetectResponse> Detect(const DetectRequest& request);
  absl::StatusOr<SegmentResponse> Segment(const SegmentRequest& request);

  // Concurrent calls: all are queued before the device starts, so they share batches.
  Results<TranslateResponse> Together(const std::vector<TranslateRequest>& requests);
  Results<GenerateResponse> Together(const std::vector<GenerateRequest>& requests);
  Results<ClassifyResponse> Together(const std::vector<ClassifyRequest>& requests);
  Results<DetectResponse> Together(const std::vector<DetectRequest>& requests);
  Results<SegmentResponse> Together(const std::vector<SegmentRequest>& requests);

 private:
  template <typename Response, typename Request, typename Call>
  Results<Response> Run(const std::vector<Request>& requests, Call call);
  Results<GenerateResponse> GenerateAll(const std::vector<GenerateRequest>& requests,
                                        const GenerateSink& sink);

  const ServedModel& model_;
  Scheduler scheduler_;
  ModelQueue& queue_;
};

}  // namespace tessera::testing
