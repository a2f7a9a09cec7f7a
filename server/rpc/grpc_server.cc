#include "server/rpc/grpc_server.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/rpc/reactors.h"
#include "tessera/v1/inference.grpc.pb.h"

namespace tessera {
namespace {

using Context = grpc::CallbackServerContext;

template <typename RequestMessage>
CallInfo InfoOf(const Context& context, const RequestMessage& request, std::optional<Task> task) {
  CallInfo info{.model = request.model(), .task = task, .request_bytes = request.ByteSizeLong()};
  if (context.deadline() != std::chrono::system_clock::time_point::max()) {
    info.timeout = absl::FromChrono(context.deadline()) - absl::Now();
  }
  if constexpr (requires { CheckLists(request); }) info.refusal = CheckLists(request);
  return info;
}

// The first input that is a text or an image decides.
Task TaskOf(const v1::ClassifyRequest& request, const Gate& gate) {
  for (const v1::ClassifyInput& input : request.inputs()) {
    if (input.has_text() != input.has_image()) {
      return input.has_text() ? Task::kClassifyText : Task::kClassifyImage;
    }
  }
  // Any classifier can say what is wrong with this request.
  const absl::StatusOr<const Registry*> registry = gate.registry();
  const bool images =
      registry.ok() && ChooseModel((*registry)->candidates(), Task::kClassifyImage).ok();
  return images ? Task::kClassifyImage : Task::kClassifyText;
}

absl::Status DescribeModels(const Gate& gate, const std::string& name,
                            v1::ListModelsResponse& response) {
  TESSERA_ASSIGN_OR_RETURN(const Registry* registry, gate.registry());
  const std::span<const Candidate> candidates = registry->candidates();
  if (!name.empty()) TESSERA_RETURN_IF_ERROR(FindModel(candidates, name).status());
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (!name.empty() && candidates[i].name != name) continue;
    const absl::StatusOr<size_t> chosen = ChooseModel(candidates, candidates[i].tasks.front());
    Describe(registry->models()[i], chosen.ok() && *chosen == i, *response.add_models());
  }
  return absl::OkStatus();
}

// Handlers run on gRPC's threads, so they only admit the call; a worker does the rest.
class InferenceService final : public v1::Inference::CallbackService {
 public:
  InferenceService(Gate& gate, Metrics& metrics, absl::Duration stall_timeout)
      : gate_(gate), metrics_(metrics), pump_(stall_timeout) {}

  grpc::ServerUnaryReactor* Translate(Context* context, const v1::TranslateRequest* request,
                                      v1::TranslateResponse* response) override {
    return Forward(*context, *request, Task::kTranslate, &ServedModel::Translate, *response);
  }

  grpc::ServerUnaryReactor* Generate(Context* context, const v1::GenerateRequest* request,
                                     v1::GenerateResponse* response) override {
    return Unary<GenerateResponse>(InfoOf(*context, *request, Task::kGenerate), *response,
                                   [request](const ServedModel& model, const auto& job, auto done) {
                                     model.Generate(FromMessage(*request), {}, job, done);
                                   });
  }

  grpc::ServerWriteReactor<v1::GenerateResponse>* GenerateStream(
      Context* context, const v1::GenerateRequest* request) override {
    auto* reactor = new GenerateReactor(
        gate_, metrics_, InfoOf(*context, *request, Task::kGenerate), *context, pump_);
    reactor->Start(*request);
    return reactor;
  }

  grpc::ServerUnaryReactor* Classify(Context* context, const v1::ClassifyRequest* request,
                                     v1::ClassifyResponse* response) override {
    return Forward(*context, *request, TaskOf(*request, gate_), &ServedModel::Classify, *response);
  }

  grpc::ServerUnaryReactor* Detect(Context* context, const v1::DetectRequest* request,
                                   v1::DetectResponse* response) override {
    return Forward(*context, *request, Task::kDetect, &ServedModel::Detect, *response);
  }

  grpc::ServerUnaryReactor* Segment(Context* context, const v1::SegmentRequest* request,
                                    v1::SegmentResponse* response) override {
    return Forward(*context, *request, Task::kSegment, &ServedModel::Segment, *response);
  }

  grpc::ServerUnaryReactor* Tokenize(Context* context, const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override {
    return Unary<std::vector<int32_t>>(
        InfoOf(*context, *request, std::nullopt), *response,
        [request](const ServedModel& model, const auto& /*job*/, auto done) {
          done(model.Tokenize(request->text()));
        });
  }

  grpc::ServerUnaryReactor* ListModels(Context* context, const v1::ListModelsRequest* request,
                                       v1::ListModelsResponse* response) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(ToGrpcStatus(DescribeModels(gate_, request->model(), *response)));
    return reactor;
  }

 private:
  template <typename Response, typename ResponseMessage, typename Work>
  grpc::ServerUnaryReactor* Unary(const CallInfo& info, ResponseMessage& response, Work work) {
    auto* reactor = new UnaryReactor(gate_, metrics_, info);
    reactor->Start<Response>(response, work);
    return reactor;
  }

  template <typename RequestMessage, typename Request, typename Response, typename ResponseMessage>
  grpc::ServerUnaryReactor* Forward(const Context& context, const RequestMessage& request,
                                    Task task,
                                    void (ServedModel::*method)(const Request&,
                                                                const std::shared_ptr<Job>&,
                                                                Callback<Response>) const,
                                    ResponseMessage& response) {
    return Unary<Response>(
        InfoOf(context, request, task), response,
        [&request, method](const ServedModel& model, const auto& job, auto done) {
          (model.*method)(FromMessage(request), job, done);
        });
  }

  Gate& gate_;
  Metrics& metrics_;
  StreamPump pump_;
};

}  // namespace

struct GrpcServer::State {
  State(Gate& gate, Metrics& metrics, absl::Duration stall_timeout)
      : service(gate, metrics, stall_timeout) {}

  InferenceService service;
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

GrpcServer::GrpcServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const std::string& address,
                                                              Gate& gate, Metrics& metrics,
                                                              absl::Duration stall_timeout) {
  auto state = std::make_unique<State>(gate, metrics, stall_timeout);
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(&state->service);
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  // With SO_REUSEPORT, a second server would silently take a share of the first one's calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // By default, gRPC hangs up on a client that sends keep-alive pings during a long call.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  if (!address.empty()) {
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &state->port);
  }
  state->server = builder.BuildAndStart();
  if (state->server == nullptr) {
    return absl::UnavailableError(
        Cat("cannot listen on ", address,
            " for gRPC: the port is in use, or the address is not this machine's; "
            "see --grpc-port and --host"));
  }
  std::unique_ptr<GrpcServer> server(new GrpcServer(std::move(state)));
  server->SetServing(false);
  return server;
}

GrpcServer::~GrpcServer() { state_->server->Shutdown(std::chrono::system_clock::now()); }

int GrpcServer::port() const { return state_->port; }

std::shared_ptr<grpc::Channel> GrpcServer::InProcessChannel() const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  return state_->server->InProcessChannel(arguments);
}

void GrpcServer::SetServing(bool serving) {
  grpc::HealthCheckServiceInterface& health = *state_->server->GetHealthCheckService();
  health.SetServingStatus("", serving);
  health.SetServingStatus(v1::Inference::service_full_name(), serving);
}

}  // namespace tessera
