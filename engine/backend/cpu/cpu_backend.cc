#include "engine/backend/cpu/cpu_backend.h"

#include <cstdlib>
#include <cstring>

#include "absl/strings/str_join.h"
#include "engine/backend/cpu/instruction_sets.h"
#include "engine/base/resources.h"

namespace tessera {
namespace {

constexpr int kMostThreads = 1024;
// Each has an arena of its own. Further threads help within their kernels.
constexpr int kMostRuns = 16;

struct InstructionSet {
  const char* name;
  cpu::PrepareFunction* prepare;
  int winograd_channels = 64;  // With fewer, its transforms cost more than they save.
};

std::vector<InstructionSet> RunnableSets() {
  std::vector<InstructionSet> sets;
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4") && __builtin_cpu_supports("avx512vnni")) {
    sets.push_back({"avx512vnni", cpu::avx512vnni::PrepareNode, 128});
  }
  if (__builtin_cpu_supports("x86-64-v3")) sets.push_back({"avx2", cpu::avx2::PrepareNode});
#endif
  sets.push_back({"portable", cpu::portable::PrepareNode});
  return sets;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(InstructionSet set, int threads) : set_(set), context_(threads, set.name) {}

  std::string description() const override {
    const int threads = context_.threads();
    return Cat("cpu (", set_.name, ", ", threads, threads == 1 ? " thread)" : " threads)");
  }
  size_t AvailableBytes() const override {
    const size_t available = AvailableMemory();
    return available - std::min(available, tape_.MappedBytes());
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes) override {
    return cpu::MapMemory(bytes);
  }
  void Upload(std::byte* to, size_t /*bytes*/, absl::FunctionRef<void(std::byte*)> fill) override {
    fill(to);
  }
  void Copy(std::byte* to, const std::byte* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  absl::StatusOr<const std::byte*> Download(const std::byte* from, size_t /*bytes*/) override {
    return from;
  }
  absl::Status Synchronize() override { return absl::OkStatus(); }

  // A batch per core has no barriers, and small ones stay in cache.
  Appetite appetite() const override {
    return {.runs = std::min(context_.threads(), kMostRuns), .value_bytes = size_t{5} << 20U};
  }
  void ParallelFor(int count, absl::FunctionRef<void(int)> task) override {
    context_.ForEach(count, [&](int index, cpu::Scratch&) { task(index); });
  }
  WeightTape* weight_tape() override { return &tape_; }
  // What simd/winograd.cc handles.
  bool RoundsOwnInput(const ConvOp& op) const override {
    const LinearOp& linear = op.linear;
    return op.window == Window{.size = 3, .padding = 1} && linear.weight.rows() % 64 == 0 &&
           linear.weight.columns() % (9 * set_.winograd_channels) == 0 &&
           (linear.activation == Activation::kNone || linear.activation == Activation::kRelu);
  }
  cpu::PreparedKernel Prepare(const Graph& graph, const Node& node) override {
    return set_.prepare(context_, graph, node);
  }

 private:
  InstructionSet set_;
  cpu::Context context_;
  WeightTape& tape_ = context_.weights().tape();
};

}  // namespace

std::vector<std::string> CpuInstructionSets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : RunnableSets()) names.emplace_back(set.name);
  return names;
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const CpuOptions& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    return InvalidArgument("threads is ", options.threads, ", but must be from 1 to ",
                           kMostThreads);
  }
  std::string wanted = options.instruction_set;
  if (const char* name = std::getenv("TESSERA_CPU_ISA"); name != nullptr && wanted.empty()) {
    wanted = name;
  }
  for (const InstructionSet& set : RunnableSets()) {
    if (wanted.empty() || wanted == set.name) {
      return std::make_unique<CpuBackend>(set,
                                          options.threads > 0 ? options.threads : AvailableCores());
    }
  }
  return InvalidArgument("this machine cannot run the instruction set '", wanted, "'; it has ",
                         absl::StrJoin(CpuInstructionSets(), ", "));
}

}  // namespace tessera
