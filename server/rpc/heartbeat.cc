#include "server/rpc/heartbeat.h"

#include "tessera/v1/inference.grpc.pb.h"

namespace tessera {

Heartbeat::Heartbeat(const std::shared_ptr<grpc::Channel>& channel)
    : thread_([this, channel] {
        constexpr absl::Duration kPeriod = absl::Milliseconds(900);
        v1::Inference::Stub stub(channel);
        v1::ListModelsRequest request;
        request.set_model(" ");  // A refusal is the cheapest answer.
        while (!stop_.WaitForNotificationWithTimeout(kPeriod)) {
          grpc::ClientContext context;
          v1::ListModelsResponse response;
          stub.ListModels(&context, request, &response);
        }
      }) {}

Heartbeat::~Heartbeat() {
  stop_.Notify();
  thread_.join();
}

}  // namespace tessera
