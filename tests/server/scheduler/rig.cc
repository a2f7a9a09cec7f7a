#include "tests/server/scheduler/rig.h"

#include <bit>
#include <limits>
#include <utility>

#include "engine/backend/cpu/cpu_backend.h"
#include "gtest/gtest.h"
#include "tests/support/graphs/random_graphs.h"

namespace tessera::testing {
namespace {

constexpr int kHeadDim = 16;

class CountedBuffer final : public Buffer {
 public:
  CountedBuffer(FakeDevice& device, std::unique_ptr<Buffer> buffer)
      : device_(device), buffer_(std::move(buffer)) {
    ++device_.buffers;
  }
  ~CountedBuffer() override { --device_.buffers; }

  std::byte* data() const override { return buffer_->data(); }
  size_t size() const override { return buffer_->size(); }
  void Discard() override {
    ++device_.discards;
    buffer_->Discard();
  }

 private:
  FakeDevice& device_;
  std::unique_ptr<Buffer> buffer_;
};

class TimedKernel final : public Kernel {
 public:
  TimedKernel(FakeDevice& device, std::unique_ptr<Kernel> kernel)
      : device_(device), kernel_(std::move(kernel)) {}

  void Run(const KernelArguments& arguments) override {
    device_.now += device_.time_per_kernel + device_.time_per_row * arguments.output.rows();
    kernel_->Run(arguments);
  }

 private:
  FakeDevice& device_;
  std::unique_ptr<Kernel> kernel_;
};

class TinyGraphs {
 public:
  LanguageGraphs Language(int layers, bool with_encoder) {
    LanguageGraphs graphs;
    std::vector<CacheSlot> cross;
    if (with_encoder) {
      Builder builder;
      const Value encoded = Encode(builder);
      for (int layer = 0; layer < layers; ++layer) {
        cross.push_back(
            WriteCache(kCrossCache, layer, {Project(encoded), Project(encoded)}, kHeadDim));
      }
      graphs.encoder = builder.Finish({}).value();
    }
    Builder builder;
    Value x = Embedded(builder);
    const Value wanted = builder.Input(ElementType::kInt32, 1);
    for (int layer = 0; layer < layers; ++layer) {
      const CacheSlot own = WriteCache(kSelfCache, layer, {Project(x), Project(x)}, kHeadDim);
      x = AddAndNorm(x, Attention(Project(x), own, {.head_dim = kHeadDim, .causal = true}));
      if (!with_encoder) continue;
      x = AddAndNorm(x, Attention(Project(x), cross[layer], {.head_dim = kHeadDim}));
    }
    graphs.decoder = builder.Finish({Gather(x, wanted)}).value();
    graphs.head = random_.Layer(kVocabulary, kChannels);
    graphs.head.bias[kPoisonToken] = -1000;
    return graphs;
  }

  Graph Classifier() {
    Builder builder;
    return builder.Finish({Project(Mean(Encode(builder)))}).value();
  }

 private:
  Value Project(Value x) { return Linear(random_.Layer(kChannels, kChannels), x); }
  Value AddAndNorm(Value x, Value y) { return Norm(random_.Norm(kChannels), x + Project(y)); }

  Value Embedded(Builder& builder) {
    const Value ids = builder.Input(ElementType::kInt32, 1);
    std::vector<float> words = random_.Vector(kVocabulary * kChannels);
    words[kPoisonToken * kChannels] = std::numeric_limits<float>::quiet_NaN();
    const Matrix places(kPositions, kChannels, random_.Vector(kPositions * kChannels));
    return Embed({kVocabulary, kChannels, words}, ids) +
           Embed(places, Positions(builder, ids.layout()));
  }

  Value Encode(Builder& builder) {
    const Value x = Embedded(builder);
    const KeysAndValues kv{Project(x), Project(x)};
    return AddAndNorm(x, Attention(Project(x), kv, {.head_dim = kHeadDim}));
  }

  RandomValues random_;
};

SchedulerOptions OnFakeTime(SchedulerOptions options, FakeDevice& device) {
  options.threaded = false;
  options.clock = [&device] { return device.now; };
  return options;
}

template <typename Result, typename Call>
std::shared_ptr<Outcome<Result>> Submit(Scheduler& scheduler, ModelQueue& queue,
                                        absl::Duration timeout, const Call& call) {
  auto outcome = std::make_shared<Outcome<Result>>();
  const auto done = [outcome](absl::StatusOr<std::vector<Result>> result) {
    EXPECT_FALSE(outcome->result.has_value());
    outcome->result = std::move(result);
  };
  const absl::StatusOr<std::shared_ptr<ScheduledJob>> job = scheduler.Admit(queue, timeout);
  if (!job.ok()) {
    done(job.status());
    return outcome;
  }
  outcome->job = *job;
  outcome->job->Start([outcome, done, call](const absl::Status& status) {
    status.ok() ? call(*outcome->job, done) : done(status);
  });
  return outcome;
}

}  // namespace

FakeDevice::FakeDevice(int threads) : cpu_(MakeCpuBackend({.threads = threads}).value()) {}

absl::StatusOr<std::unique_ptr<Buffer>> FakeDevice::Allocate(size_t bytes) {
  if (bytes > largest_allocation) return absl::ResourceExhaustedError("out of memory");
  return std::make_unique<CountedBuffer>(*this, cpu_->Allocate(bytes).value());
}

void FakeDevice::Upload(std::byte* to, size_t bytes, absl::FunctionRef<void(std::byte*)> fill) {
  cpu_->Upload(to, bytes, fill);
}

void FakeDevice::Copy(std::byte* to, const std::byte* from, size_t bytes) {
  cpu_->Copy(to, from, bytes);
}

absl::StatusOr<const std::byte*> FakeDevice::Download(const std::byte* from, size_t bytes) {
  if (std::exchange(fail_next_download, false)) return absl::DataLossError("device fault");
  return cpu_->Download(from, bytes);
}

void FakeDevice::ParallelFor(int count, absl::FunctionRef<void(int)> task) {
  cpu_->ParallelFor(count, task);
}

absl::StatusOr<std::unique_ptr<Kernel>> FakeDevice::Prepare(const Graph& graph, const Node& node) {
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, cpu_->Prepare(graph, node));
  if (kernel == nullptr) return kernel;
  return std::make_unique<TimedKernel>(*this, std::move(kernel));
}

Models::Models(Precision precision, int threads) : device(threads) {
  TinyGraphs graphs;
  const CompileOptions options{.precision = precision};
  const std::vector<int32_t> sample = {1, 8, 3, 21, 13, 5, 34, 2};
  writer = Decoder::Create(graphs.Language(3, false), device, options, {{}, sample}).value();
  translator = Decoder::Create(graphs.Language(2, true), device, options, {sample, sample}).value();
  classifier = Runner::Create(graphs.Classifier(), device, options).value();
}

Rig::Rig(Models& given, SchedulerOptions options, int max_queue)
    : models(given), scheduler(given.device, OnFakeTime(std::move(options), given.device)) {
  writer.queue = &scheduler.AddModel({"writer", max_queue, &writer.metrics});
  translator.queue = &scheduler.AddModel({"translator", max_queue, &translator.metrics});
  classifier.queue = &scheduler.AddModel({"classifier", max_queue, &classifier.metrics});
}

DecodeOutcome Rig::Decode(std::vector<DecodeRequest> requests, absl::Duration timeout) {
  const bool translates = !requests.empty() && !requests[0].source.empty();
  Decoder* decoder = (translates ? models.translator : models.writer).get();
  return Submit<Decoded>(scheduler, *(translates ? translator : writer).queue, timeout,
                         [decoder, requests = std::move(requests)](Job& job, const auto& done) {
                           job.Decode(*decoder, requests, done);
                         });
}

ForwardOutcome Rig::Classify(const std::vector<std::vector<int32_t>>& texts,
                             absl::Duration timeout) {
  std::vector<Tensors> items;
  items.reserve(texts.size());
  for (const std::vector<int32_t>& text : texts) items.push_back({HostTensor::OfInts(text)});
  return Submit<Tensors>(
      scheduler, *classifier.queue, timeout,
      [this, items](Job& job, const auto& done) { job.Forward(*models.classifier, items, done); });
}

void Rig::RunUntilIdle() {
  for (int turn = 0; scheduler.Poll(); ++turn) ASSERT_LT(turn, 1'000'000);
}

absl::StatusOr<Decoded> Rig::DecodeAlone(const DecodeRequest& request) {
  const DecodeOutcome outcome = Decode({request});
  RunUntilIdle();
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Decoded> results, outcome->result.value());
  return results[0];
}

SchedulerOptions Plain(SchedulerOptions options) {
  options.prefix_cache_bytes = 0;
  options.max_draft_tokens = 0;
  return options;
}

size_t BytesOfTokens(const Models& models, int tokens) {
  return tokens / kPageTokens * models.writer->page_bytes()[kSelfCache];
}

std::vector<int32_t> RandomTokens(std::mt19937& engine, int count) {
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = static_cast<int32_t>(engine() % kPoisonToken);
  return tokens;
}

DecodeRequest RandomRequest(std::mt19937& engine, bool with_source, int longest) {
  const auto up_to = [&](int most) { return 1 + static_cast<int>(engine() % most); };
  DecodeRequest request;
  if (with_source) request.source = RandomTokens(engine, up_to(longest));
  request.prompt = RandomTokens(engine, up_to(with_source ? 2 : longest));
  DecodeOptions& options = request.options;
  options.max_new_tokens = up_to(longest);
  options.eos_tokens = {0};
  options.min_new_tokens = up_to(longest);
  options.logprobs = true;
  options.prompt_logprobs = up_to(3) == 1;
  options.repetition_penalty = 1.3F;
  if (const int kind = up_to(3); kind == 1) {
    options.beam_size = 1 + up_to(3);
  } else if (kind == 2) {
    options.temperature = 1;
    options.top_p = 0.9F;
    options.seed = engine();
  }
  return request;
}

std::vector<int32_t> Bits(const Decoded& decoded) {
  std::vector<int32_t> bits = decoded.tokens;
  for (const auto& floats : {decoded.logprobs, decoded.prompt_logprobs, {decoded.score}}) {
    for (const float value : floats) bits.push_back(std::bit_cast<int32_t>(value));
  }
  bits.push_back(static_cast<int32_t>(decoded.finish_reason));
  return bits;
}

}  // namespace tessera::testing
