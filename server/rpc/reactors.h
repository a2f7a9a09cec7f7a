// Ties a Call to gRPC's callback API. A reactor deletes itself when gRPC is done with it.
#pragma once

#include <memory>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/server_callback.h"
#include "proto/wire.h"
#include "server/rpc/call.h"
#include "server/rpc/messages.h"
#include "server/rpc/stream_pump.h"

namespace tessera {

inline void Serialize(const google::protobuf::Message& message, grpc::ByteBuffer& bytes) {
  bytes.Clear();
  bool owned = false;
  TESSERA_CHECK(
      grpc::SerializationTraits<google::protobuf::Message>::Serialize(message, &bytes, &owned)
          .ok());
}

template <typename ResponseMessage>
void SignAndSerialize(const LoadedModel& model, ResponseMessage& message, grpc::ByteBuffer& bytes) {
  message.set_model(model.name);
  message.set_revision(model.revision);
  Serialize(message, bytes);
}

class UnaryReactor final : public grpc::ServerUnaryReactor {
 public:
  UnaryReactor(Gate& gate, Metrics& metrics, const CallInfo& info) : call_(gate, metrics, info) {}

  // `work(request, model, job, done)` runs on a worker, and gives `done` the engine's Response.
  template <typename Response, typename ResponseMessage, typename RequestMessage, typename Work>
  void Start(std::unique_ptr<RequestMessage> request, grpc::ByteBuffer& reply, Work work) {
    const auto done = [this, &reply](absl::StatusOr<Response> response) {
      Usage usage;
      if (response.ok()) {
        if constexpr (requires { response->usage; }) usage = response->usage;
        ResponseMessage message;
        Fill(std::move(*response), message);
        SignAndSerialize(call_.model(), message, reply);
      }
      Finish(ToGrpcStatus(call_.Conclude(response.status(), usage)));
    };
    call_.Start(
        [=, request = std::move(request)](const ServedModel& model,
                                          const std::shared_ptr<Job>& job) {
          work(std::move(*request), model, job, done);
        },
        done);
  }

 private:
  void OnCancel() override { call_.Cancel(); }
  void OnDone() override { delete this; }

  Call call_;
};

// One write is in flight at a time, and whatever is generated meanwhile joins the next. A slow
// reader therefore never holds up the device, and costs at most one copy of its own answer.
class GenerateReactor final : public grpc::ServerWriteReactor<grpc::ByteBuffer>,
                              private StreamPump::Stream {
 public:
  GenerateReactor(Gate& gate, Metrics& metrics, const CallInfo& info,
                  grpc::CallbackServerContext& context, StreamPump& pump)
      : call_(gate, metrics, info), context_(context), pump_(pump) {}

  void Start(std::unique_ptr<v1::GenerateRequest> request) {
    pump_.Add(*this);
    call_.Start(
        [this, request = std::move(request)](const ServedModel& model,
                                             const std::shared_ptr<Job>& job) {
          model.Generate(
              FromMessage(std::move(*request)),
              [this](const GenerateResponse& part) { Send(part); }, job,
              [this](const absl::StatusOr<GenerateResponse>& last) { End(last); });
        },
        [this](const absl::Status& status) { End(status); });
  }

 private:
  void Send(const GenerateResponse& part) {
    {
      const absl::MutexLock lock(&mutex_);
      Fill(part, next_);
      has_next_ = true;
      if (std::exchange(flush_is_due_, true)) return;
    }
    pump_.Wake(*this);
  }

  void End(const absl::StatusOr<GenerateResponse>& last) {
    absl::Status status = call_.Conclude(last.status(), last.ok() ? last->usage : Usage());
    {
      const absl::MutexLock lock(&mutex_);
      if (last.ok()) Fill(*last, next_);
      has_next_ |= last.ok();
      status_ = std::move(status);
      if (std::exchange(flush_is_due_, true)) return;
    }
    Flush();
  }

  void Flush() override {
    absl::ReleasableMutexLock lock(&mutex_);
    writing_since_ = absl::InfiniteFuture();
    if (has_next_ && !broken_) {
      v1::GenerateResponse message;
      message.Swap(&next_);
      has_next_ = false;
      writing_since_ = SteadyNow();
      lock.Release();
      SignAndSerialize(call_.model(), message, written_);
      StartWrite(&written_);
    } else if (status_) {
      const grpc::Status status = ToGrpcStatus(*status_);
      lock.Release();
      Finish(status);
    } else {
      flush_is_due_ = false;
    }
  }

  void CancelIfStalledSince(absl::Time time) override {
    absl::ReleasableMutexLock lock(&mutex_);
    if (writing_since_ >= time) return;
    lock.Release();
    context_.TryCancel();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) {
      const absl::MutexLock lock(&mutex_);
      broken_ = true;
    }
    Flush();
  }

  void OnCancel() override { call_.Cancel(); }

  void OnDone() override {
    pump_.Remove(*this);
    delete this;
  }

  Call call_;
  grpc::CallbackServerContext& context_;
  StreamPump& pump_;
  grpc::ByteBuffer written_;  // Belongs to whoever is due to flush.

  absl::Mutex mutex_;
  v1::GenerateResponse next_ ABSL_GUARDED_BY(mutex_);
  bool has_next_ ABSL_GUARDED_BY(mutex_) = false;
  // The pump or the write in flight is going to call Flush, so nobody else may.
  bool flush_is_due_ ABSL_GUARDED_BY(mutex_) = false;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time writing_since_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  std::optional<absl::Status> status_ ABSL_GUARDED_BY(mutex_);  // Set once the engine is done.
};

}  // namespace tessera
