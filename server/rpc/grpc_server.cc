#include "server/rpc/grpc_server.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "grpc/health/v1/health.pb.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/rpc/heartbeat.h"
#include "server/rpc/reactors.h"
#include "server/rpc/request_parser.h"
#include "tessera/v1/inference.grpc.pb.h"

namespace tessera {
namespace {

using Bytes = grpc::ByteBuffer;
using Context = grpc::CallbackServerContext;

// gRPC makes the buffer for this one call. Taking its bytes frees them while the call waits.
absl::Status Parse(const Bytes* wire, google::protobuf::Message& request) {
  return ParseRequest(*const_cast<Bytes*>(wire), request);
}

Task TaskOf(const v1::TranslateRequest& /*request*/, const Gate& /*gate*/) {
  return Task::kTranslate;
}
Task TaskOf(const v1::GenerateRequest& /*request*/, const Gate& /*gate*/) {
  return Task::kGenerate;
}
Task TaskOf(const v1::DetectRequest& /*request*/, const Gate& /*gate*/) { return Task::kDetect; }
Task TaskOf(const v1::SegmentRequest& /*request*/, const Gate& /*gate*/) { return Task::kSegment; }
std::nullopt_t TaskOf(const v1::TokenizeRequest& /*request*/, const Gate& /*gate*/) {
  return std::nullopt;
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

absl::Status DescribeModels(const Gate& gate, const Bytes* wire, Bytes& reply) {
  v1::ListModelsRequest request;
  TESSERA_RETURN_IF_ERROR(Parse(wire, request));
  const std::string& name = request.model();
  v1::ListModelsResponse response;
  TESSERA_ASSIGN_OR_RETURN(const Registry* registry, gate.registry());
  const std::span<const Candidate> candidates = registry->candidates();
  if (!name.empty()) TESSERA_RETURN_IF_ERROR(FindModel(candidates, name).status());
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (!name.empty() && candidates[i].name != name) continue;
    const absl::StatusOr<size_t> chosen = ChooseModel(candidates, candidates[i].tasks.front());
    Describe(registry->models()[i], chosen.ok() && *chosen == i, *response.add_models());
  }
  Serialize(response, reply);
  return absl::OkStatus();
}

// Every method takes and gives bytes, so that ParseRequest sees them before protobuf does.
template <template <typename> typename... Methods>
struct WithMethods : v1::Inference::Service {};
template <template <typename> typename First, template <typename> typename... Rest>
struct WithMethods<First, Rest...> : First<WithMethods<Rest...>> {};

using RawService = WithMethods<
    v1::Inference::WithRawCallbackMethod_Translate, v1::Inference::WithRawCallbackMethod_Generate,
    v1::Inference::WithRawCallbackMethod_GenerateStream,
    v1::Inference::WithRawCallbackMethod_Classify, v1::Inference::WithRawCallbackMethod_Detect,
    v1::Inference::WithRawCallbackMethod_Segment, v1::Inference::WithRawCallbackMethod_Tokenize,
    v1::Inference::WithRawCallbackMethod_ListModels>;

// Handlers run on gRPC's threads, so they only admit the call; a worker does the rest.
class InferenceService final : public RawService {
 public:
  using Reactor = grpc::ServerUnaryReactor;

  InferenceService(Gate& gate, Metrics& metrics, absl::Duration stall_timeout)
      : gate_(gate), metrics_(metrics), pump_(stall_timeout) {}

  Reactor* Translate(Context* context, const Bytes* wire, Bytes* reply) override {
    return Forward<v1::TranslateRequest, v1::TranslateResponse>(*context, wire, *reply,
                                                                &ServedModel::Translate);
  }

  Reactor* Generate(Context* context, const Bytes* wire, Bytes* reply) override {
    return Unary<v1::GenerateRequest, v1::GenerateResponse, GenerateResponse>(
        *context, wire, *reply,
        [](auto request, const ServedModel& model, const auto& job, auto done) {
          model.Generate(FromMessage(std::move(request)), {}, job, done);
        });
  }

  grpc::ServerWriteReactor<Bytes>* GenerateStream(Context* context, const Bytes* wire) override {
    auto request = std::make_unique<v1::GenerateRequest>();
    auto* reactor =
        new GenerateReactor(gate_, metrics_, Receive(*context, wire, *request), *context, pump_);
    reactor->Start(std::move(request));
    return reactor;
  }

  Reactor* Classify(Context* context, const Bytes* wire, Bytes* reply) override {
    return Forward<v1::ClassifyRequest, v1::ClassifyResponse>(*context, wire, *reply,
                                                              &ServedModel::Classify);
  }

  Reactor* Detect(Context* context, const Bytes* wire, Bytes* reply) override {
    return Forward<v1::DetectRequest, v1::DetectResponse>(*context, wire, *reply,
                                                          &ServedModel::Detect);
  }

  Reactor* Segment(Context* context, const Bytes* wire, Bytes* reply) override {
    return Forward<v1::SegmentRequest, v1::SegmentResponse>(*context, wire, *reply,
                                                            &ServedModel::Segment);
  }

  Reactor* Tokenize(Context* context, const Bytes* wire, Bytes* reply) override {
    return Unary<v1::TokenizeRequest, v1::TokenizeResponse, std::vector<int32_t>>(
        *context, wire, *reply,
        [](const auto& request, const ServedModel& model, const auto& /*job*/, auto done) {
          done(model.Tokenize(request.text()));
        });
  }

  Reactor* ListModels(Context* context, const Bytes* wire, Bytes* reply) override {
    Reactor* reactor = context->DefaultReactor();
    reactor->Finish(ToGrpcStatus(DescribeModels(gate_, wire, *reply)));
    return reactor;
  }

 private:
  template <typename RequestMessage>
  CallInfo Receive(const Context& context, const Bytes* wire, RequestMessage& request) const {
    CallInfo info{.request_bytes = wire->Length()};
    info.refusal = Parse(wire, request);
    info.model = request.model();
    info.task = TaskOf(request, gate_);
    if (context.deadline() != std::chrono::system_clock::time_point::max()) {
      info.timeout = absl::FromChrono(context.deadline()) - absl::Now();
    }
    return info;
  }

  template <typename RequestMessage, typename ResponseMessage, typename Response, typename Work>
  Reactor* Unary(const Context& context, const Bytes* wire, Bytes& reply, Work work) {
    auto request = std::make_unique<RequestMessage>();
    auto* reactor = new UnaryReactor(gate_, metrics_, Receive(context, wire, *request));
    reactor->Start<Response, ResponseMessage>(std::move(request), reply, work);
    return reactor;
  }

  template <typename RequestMessage, typename ResponseMessage, typename Request, typename Response>
  Reactor* Forward(const Context& context, const Bytes* wire, Bytes& reply,
                   void (ServedModel::*method)(const Request&, const std::shared_ptr<Job>&,
                                               Callback<Response>) const) {
    return Unary<RequestMessage, ResponseMessage, Response>(
        context, wire, reply,
        [method](auto request, const ServedModel& model, const auto& job, auto done) {
          (model.*method)(FromMessage(std::move(request)), job, done);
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
  std::optional<Heartbeat> heartbeat;
};

GrpcServer::GrpcServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const std::string& address,
                                                              Gate& gate, Metrics& metrics,
                                                              absl::Duration stall_timeout) {
  auto state = std::make_unique<State>(gate, metrics, stall_timeout);
  grpc::EnableDefaultHealthCheckService(true);
  grpc::health::v1::HealthCheckRequest::descriptor();  // Links it in, for reflection.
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
  server->state_->heartbeat.emplace(server->InProcessChannel());
  return server;
}

GrpcServer::~GrpcServer() {
  state_->heartbeat.reset();
  state_->server->Shutdown(std::chrono::system_clock::now());
}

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
