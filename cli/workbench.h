#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/notification.h"
#include "engine/backend/backend.h"
#include "engine/tasks/served_model.h"
#include "server/scheduler/scheduler.h"

namespace tessera {

// Models and a scheduler with no server around them, for the commands that look inside a model.
class Workbench {
 public:
  // `backend` must outlive this object.
  explicit Workbench(Backend& backend) : backend_(backend), scheduler_(backend) {}

  struct Model {
    const ServedModel* served = nullptr;
    ModelQueue* queue = nullptr;
  };

  absl::StatusOr<Model> Load(const std::filesystem::path& folder, const CompileOptions& options) {
    absl::StatusOr<std::unique_ptr<ServedModel>> served;
    scheduler_.RunOnDevice([&] { served = LoadModel(folder, backend_, {.compile = options}); });
    TESSERA_RETURN_IF_ERROR(served.status());
    models_.push_back(*std::move(served));
    return Model{models_.back().get(), &scheduler_.AddModel({})};
  }

  // Runs `call(job, done)` as a request of `model`, and waits for its response.
  template <typename Response, typename Call>
  absl::StatusOr<Response> Run(const Model& model, Call call) {
    TESSERA_ASSIGN_OR_RETURN(const std::shared_ptr<ScheduledJob> job,
                             scheduler_.Admit(*model.queue));
    absl::StatusOr<Response> response;
    absl::Notification finished;
    const auto done = [&](absl::StatusOr<Response> result) {
      response = std::move(result);
      finished.Notify();
    };
    job->Start([call, done, job = std::shared_ptr<Job>(job)](const absl::Status& status) {
      status.ok() ? call(job, done) : done(status);
    });
    finished.WaitForNotification();
    return response;
  }

  Scheduler& scheduler() { return scheduler_; }

 private:
  Backend& backend_;
  std::vector<std::unique_ptr<ServedModel>> models_;
  Scheduler scheduler_;  // Stops before the models go.
};

}  // namespace tessera
