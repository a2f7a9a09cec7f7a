#include "server/rpc/call.h"

namespace tessera {

void Gate::Open(const Registry& registry) {
  const absl::MutexLock lock(&mutex_);
  registry_ = &registry;
}

int Gate::CloseAndWait(absl::Duration timeout) {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
  const auto is_empty = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return calls_ == 0; };
  mutex_.AwaitWithTimeout(absl::Condition(&is_empty), timeout);
  return calls_;
}

absl::StatusOr<const Registry*> Gate::OpenRegistry() const {
  if (closed_) return absl::UnavailableError("the server is draining");
  if (registry_ == nullptr) return absl::UnavailableError("the server is loading its models");
  return registry_;
}

absl::StatusOr<const Registry*> Gate::registry() const {
  const absl::MutexLock lock(&mutex_);
  return OpenRegistry();
}

absl::StatusOr<const Registry*> Gate::Enter(size_t request_bytes) {
  const absl::MutexLock lock(&mutex_);
  TESSERA_ASSIGN_OR_RETURN(const Registry* open, OpenRegistry());
  if (held_bytes_ + request_bytes > kMaxHeldBytes) {
    return absl::ResourceExhaustedError(Cat("the server already holds ", held_bytes_,
                                            " bytes of requests, and the limit is ", kMaxHeldBytes,
                                            "; try again later"));
  }
  ++calls_;
  held_bytes_ += request_bytes;
  return open;
}

void Gate::Leave(size_t request_bytes) {
  const absl::MutexLock lock(&mutex_);
  --calls_;
  held_bytes_ -= request_bytes;
}

Call::~Call() {
  if (entered_) gate_.Leave(info_.request_bytes);
}

absl::Status Call::Admit() {
  TESSERA_ASSIGN_OR_RETURN(const Registry* registry, gate_.Enter(info_.request_bytes));
  entered_ = true;
  TESSERA_RETURN_IF_ERROR(info_.refusal);
  const std::span<const Candidate> candidates = registry->candidates();
  TESSERA_ASSIGN_OR_RETURN(const size_t index, info_.model.empty()
                                                   ? ChooseModel(candidates, info_.task)
                                                   : FindModel(candidates, info_.model));
  model_ = &registry->models()[index];
  TESSERA_RETURN_IF_ERROR(CheckTask(candidates[index], info_.task));
  TESSERA_ASSIGN_OR_RETURN(job_, model_->scheduler->Admit(*model_->queue, info_.timeout));
  return absl::OkStatus();
}

void Call::Start(Work work, Fail fail) {
  if (absl::Status admitted = Admit(); !admitted.ok()) {
    fail(std::move(admitted));
    return;
  }
  // Once its reply is sent, the call may be destroyed while `work` is still returning.
  job_->Start([&served = *model_->served, job = std::shared_ptr<Job>(job_), work = std::move(work),
               fail = std::move(fail)](absl::Status status) mutable {
    if (status.ok()) {
      work(served, job);
    } else {
      fail(std::move(status));
    }
  });
}

void Call::Cancel() {
  if (job_ == nullptr) return;
  // A client gives up at its own deadline, which is a little earlier than the one it sent.
  const bool expired = SteadyNow() - arrival_ >= 0.98 * info_.timeout - absl::Milliseconds(10);
  job_->Cancel(expired ? absl::DeadlineExceededError("the deadline has passed")
                       : absl::CancelledError("the client cancelled the call"));
}

absl::Status Call::Conclude(const absl::Status& status, const Usage& usage) {
  // The model has loaded, so what the engine does not implement is in the input. To a gRPC client,
  // UNIMPLEMENTED would mean that the method does not exist.
  absl::Status sent = absl::IsUnimplemented(status) ? InvalidArgument(status.message()) : status;
  const std::string_view model = model_ != nullptr ? model_->name : Metrics::kNoModel;
  metrics_.CountCall(model, info_.task ? TaskName(*info_.task) : "tokenize", sent.code(),
                     SteadyNow() - arrival_);
  if (sent.ok()) metrics_.CountTokens(model, usage.prompt_tokens, usage.completion_tokens);
  return sent;
}

}  // namespace tessera
