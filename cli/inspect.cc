// The commands that look at a model or a device: inspect, pull and selftest.

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/io/console.h"
#include "cli/workbench.h"
#include "engine/base/log.h"
#include "engine/devices/devices.h"
#include "engine/devices/self_test.h"
#include "engine/image/codec.h"
#include "engine/runtime/runner.h"
#include "server/registry/model_choice.h"

namespace tessera {
namespace {

constexpr char kSampleText[] = "The old bridge was closed for a week after the storm.";
constexpr int kSampleTokens = 16;
constexpr ImageSize kSampleSize = {640, 480};

struct OpTime {
  int runs = 0;
  absl::Duration time;
};

// Waits for each kernel, and adds up the time by op.
class TimedBackend final : public Backend {
 public:
  explicit TimedBackend(Backend& inner) : inner_(inner) {}

  std::map<std::string, OpTime>& times() { return times_; }

  std::string description() const override { return inner_.description(); }
  size_t AvailableBytes() const override { return inner_.AvailableBytes(); }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes) override {
    return inner_.Allocate(bytes);
  }
  void Upload(std::byte* to, size_t bytes, absl::FunctionRef<void(std::byte*)> fill) override {
    inner_.Upload(to, bytes, fill);
  }
  void Copy(std::byte* to, const std::byte* from, size_t bytes) override {
    inner_.Copy(to, from, bytes);
  }
  absl::StatusOr<const std::byte*> Download(const std::byte* from, size_t bytes) override {
    TESSERA_RETURN_IF_ERROR(fault_);
    return inner_.Download(from, bytes);
  }
  absl::Status Synchronize() override {
    fault_.Update(inner_.Synchronize());
    return fault_;
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const Graph& graph, const Node& node) override {
    TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, inner_.Prepare(graph, node));
    if (kernel == nullptr) return kernel;
    const bool int8 =
        !node.inputs.empty() && graph.Producer(node.inputs[0]).type == ElementType::kInt8;
    return std::make_unique<TimedKernel>(*this, std::move(kernel),
                                         Cat(OpName(node.op), int8 ? " (int8)" : ""));
  }

 private:
  class TimedKernel final : public Kernel {
   public:
    TimedKernel(TimedBackend& backend, std::unique_ptr<Kernel> inner, std::string op)
        : backend_(backend), inner_(std::move(inner)), op_(std::move(op)) {}

    void Run(const KernelArguments& arguments) override {
      const absl::Time start = SteadyNow();
      inner_->Run(arguments);
      backend_.Synchronize().IgnoreError();  // The back end keeps it.
      OpTime& total = backend_.times_[op_];
      total.time += SteadyNow() - start;
      ++total.runs;
    }

   private:
    TimedBackend& backend_;
    std::unique_ptr<Kernel> inner_;
    std::string op_;
  };

  Backend& inner_;
  std::map<std::string, OpTime> times_;
  absl::Status fault_;
};

std::string SampleImage() {
  Image image(kSampleSize);
  for (int y = 0; y < image.height(); ++y) std::fill_n(image.row(y), image.stride(), y / 2);
  return EncodePng(image);
}

absl::Status RunSample(Workbench& bench, const Workbench::Model& model) {
  const ServedModel& served = *model.served;
  const auto run = [&]<typename Request, typename Response>(
                       void (ServedModel::*method)(const Request&, const std::shared_ptr<Job>&,
                                                   Callback<Response>) const,
                       const std::type_identity_t<Request>& request) {
    const auto call = [&](const auto& job, auto done) { (served.*method)(request, job, done); };
    return bench.Run<Response>(model, call).status();
  };
  switch (served.info().tasks.front()) {
    case Task::kTranslate: {
      TranslateRequest request{
          .texts = {kSampleText}, .max_tokens = kSampleTokens, .truncate = true};
      if (const auto& pairs = served.info().language_pairs; !pairs.empty()) {
        std::tie(request.source_language, request.target_language) = pairs.front();
      }
      return run(&ServedModel::Translate, request);
    }
    case Task::kGenerate: {
      const GenerateRequest request{
          .prompt = kSampleText, .max_tokens = kSampleTokens, .ignore_eos = true, .truncate = true};
      const auto call = [&](const auto& job, auto done) {
        served.Generate(request, {}, job, done);
      };
      return bench.Run<GenerateResponse>(model, call).status();
    }
    case Task::kClassifyText:
      return run(&ServedModel::Classify, {.inputs = {{.text = kSampleText}}, .truncate = true});
    case Task::kClassifyImage:
      return run(&ServedModel::Classify, {.inputs = {{.image = SampleImage()}}});
    case Task::kDetect:
      return run(&ServedModel::Detect, {.image = SampleImage()});
    case Task::kSegment:
      return run(&ServedModel::Segment, {.image = SampleImage()});
  }
  return absl::OkStatus();
}

std::string DescribeSample(const ServedModel& model) {
  if (ReadsImages(model.info().tasks.front())) {
    return Cat("a ", kSampleSize.width, "x", kSampleSize.height, " image");
  }
  return model.language_parts() ? Cat("one sentence and up to ", kSampleTokens, " new tokens")
                                : "one sentence";
}

std::string TimeTable(const std::map<std::string, OpTime>& times) {
  std::vector<std::pair<std::string, OpTime>> ops(times.begin(), times.end());
  std::ranges::sort(ops, std::greater(), [](const auto& op) { return op.second.time; });
  OpTime total;
  for (const auto& [name, op] : ops) total = {total.runs + op.runs, total.time + op.time};
  ops.emplace_back("Total", total);
  std::vector<std::vector<std::string>> rows = {{"OP", "  RUNS", "       MS", " SHARE"}};
  for (const auto& [name, op] : ops) {
    rows.push_back({name, absl::StrFormat("%6d", op.runs),
                    absl::StrFormat("%9.3f", absl::ToDoubleMilliseconds(op.time)),
                    absl::StrFormat("%5.1f%%", 100 * absl::FDivDuration(op.time, total.time))});
  }
  return Table(rows);
}

}  // namespace

absl::Status Inspect(const std::string& source, const ServerConfig& config, bool passes) {
  TESSERA_ASSIGN_OR_RETURN(const OpenedDevice device, OpenDevice(config.device, config.threads));
  TESSERA_ASSIGN_OR_RETURN(const ResolvedSource resolved, ResolveSource(source, config.hub));
  TimedBackend backend(*device.backend);
  Workbench bench(backend);
  TESSERA_ASSIGN_OR_RETURN(
      const Workbench::Model model,
      bench.Load(resolved.folder, {.precision = config.precision, .optimize = passes}));
  const ServedModel& served = *model.served;
  Print(Cat(resolved.name, ": ", served.info().architecture, ", ",
            TaskName(served.info().tasks.front()), ", ", PrecisionName(config.precision), " on ",
            backend.description(), "\n"));
  for (const auto& [name, runner] : served.runners()) {
    Print(Cat("\nGraph \"", name, "\", ", runner->graph().nodes.size(), " nodes\n",
              PrintGraph(runner->graph())));
  }

  for (int run = 0; run < 2; ++run) {  // The first plans the memory and touches it.
    bench.scheduler().RunOnDevice([&] { backend.times().clear(); });
    TESSERA_RETURN_IF_ERROR(WithContext(RunSample(bench, model), "cannot run the sample input"));
  }
  bench.scheduler().RunOnDevice([&] {
    std::vector<std::vector<std::string>> arenas = {{"GRAPH", "ARENA BYTES OF ITS LAST RUN"}};
    for (const auto& [name, runner] : served.runners()) {
      arenas.push_back({name, Cat(runner->arena_bytes())});
    }
    Print(Cat("\nMemory and time for ", DescribeSample(served), "\n", Table(arenas), "\n",
              TimeTable(backend.times())));
  });
  return absl::OkStatus();
}

absl::Status Pull(const std::vector<std::string>& sources, const ServerConfig& config) {
  std::vector<std::string> wanted = sources;
  if (wanted.empty()) {
    for (const ModelConfig& model : DefaultModels()) wanted.push_back(model.source);
  }
  HubOptions hub = config.hub;
  hub.refresh = !hub.offline;
  int failures = 0;
  for (const std::string& source : wanted) {
    if (const absl::StatusOr<ResolvedSource> resolved = ResolveSource(source, hub); resolved.ok()) {
      Print(resolved->folder.string() + "\n");
    } else {
      Log(Cat("tessera: ", source, ": ", resolved.status().message()));
      ++failures;
    }
  }
  if (failures == 0) return absl::OkStatus();
  return absl::UnknownError(
      wanted.size() == 1 ? "" : Cat(failures, " of ", wanted.size(), " models failed"));
}

absl::Status RunSelfTest(const ServerConfig& config) {
  TESSERA_ASSIGN_OR_RETURN(const OpenedDevice device, OpenDevice(config.device, config.threads));
  Print(device.choice + "\n");
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> checks, SelfTest(*device.backend));
  for (const std::string& check : checks) Print(Cat("ok  ", check, "\n"));
  Print(Cat("All ", checks.size(), " checks passed on ", device.backend->description(), ".\n"));
  return absl::OkStatus();
}

}  // namespace tessera
