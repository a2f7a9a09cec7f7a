#include "engine/devices/devices.h"

#include <set>
#include <utility>

#include "engine/devices/self_test.h"
#include "tests/support/backends/backends.h"
#include "tests/support/emulator/emulator.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using ::absl::StatusCode;
using ::testing::AllOf;
using ::testing::HasSubstr;

// The emulated GPU, except that kernels of one op write nothing to their last row.
class FaultyBackend final : public Backend {
 public:
  explicit FaultyBackend(std::string faulty_op) : faulty_op_(std::move(faulty_op)) {}

  std::string description() const override { return "a faulty GPU"; }
  size_t AvailableBytes() const override { return real_->AvailableBytes(); }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes) override {
    return real_->Allocate(bytes);
  }
  void Upload(std::byte* to, size_t bytes, absl::FunctionRef<void(std::byte*)> fill) override {
    real_->Upload(to, bytes, fill);
  }
  void Copy(std::byte* to, const std::byte* from, size_t bytes) override {
    real_->Copy(to, from, bytes);
  }
  absl::StatusOr<const std::byte*> Download(const std::byte* from, size_t bytes) override {
    return real_->Download(from, bytes);
  }
  absl::Status Synchronize() override { return real_->Synchronize(); }

  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const Graph& graph, const Node& node) override {
    TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, real_->Prepare(graph, node));
    ops_seen.insert(node.op.index());
    if (OpName(node.op) != faulty_op_) return kernel;
    return std::make_unique<ShortKernel>(std::move(kernel));
  }

  std::set<size_t> ops_seen;

 private:
  struct ShortKernel final : Kernel {
    explicit ShortKernel(std::unique_ptr<Kernel> whole) : whole(std::move(whole)) {}
    void Run(const KernelArguments& arguments) override {
      KernelArguments shortened = arguments;
      --shortened.output.layout.rows;
      whole->Run(shortened);
    }
    std::unique_ptr<Kernel> whole;
  };

  std::string faulty_op_;
  std::unique_ptr<Backend> real_ = emulator::MakeEmulatedBackend().value();
};

GpuSource Gpus(std::vector<CudaDevice> devices, std::string faulty_op = "") {
  return {[devices = std::move(devices)] { return devices; },
          [faulty_op = std::move(faulty_op)](int ordinal,
                                             int) -> absl::StatusOr<std::unique_ptr<Backend>> {
            if (!faulty_op.empty()) return std::make_unique<FaultyBackend>(faulty_op);
            return emulator::MakeEmulatedBackend(ordinal);
          }};
}

class SelfTestTest : public BackendTest {};
TESSERA_ON_EVERY_BACKEND(SelfTestTest);

TEST_P(SelfTestTest, Passes) {
  ASSERT_OK_AND_ASSIGN(const std::vector<std::string> checks, SelfTest(backend()));
  EXPECT_THAT(checks, ::testing::IsSupersetOf({"Linear in int8", "Conv in float32"}));
}

TEST(EmulatedSelfTestTest, RunsEveryKindOfOp) {
  FaultyBackend backend("none");
  ASSERT_OK(SelfTest(backend));
  EXPECT_EQ(backend.ops_seen.size(), std::variant_size_v<Op>);
}

TEST(EmulatedSelfTestTest, NamesTheKernelThatIsWrong) {
  for (const char* op : {"Embed", "Rope", "MaxPool", "Conv"}) {
    FaultyBackend backend(op);
    EXPECT_THAT(SelfTest(backend),
                AllOf(FailsWith(StatusCode::kInternal, Cat("failed the self-test of ", op)),
                      FailsWith(StatusCode::kInternal, Cat(op, " differs"))));
  }
}

TEST(EmulatedDevicesTest, AutoTakesTheFirstSupportedGpu) {
  ASSERT_OK_AND_ASSIGN(const OpenedDevice device,
                       OpenDevice("auto", 1, Gpus({{1, "old", false}, {0, "new", true}})));
  EXPECT_THAT(device.choice, AllOf(HasSubstr("cuda:0 (emulated, sm_90"), HasSubstr("self-test")));
}

TEST(EmulatedDevicesTest, AGpuThatFailsItsSelfTestIsAnError) {
  for (const char* name : {"auto", "cuda", "cuda:0"}) {
    EXPECT_THAT(OpenDevice(name, 1, Gpus({{0, "new", true}}, "Affine")),
                AllOf(FailsWith(StatusCode::kInternal, "Affine"),
                      FailsWith(StatusCode::kInternal, "--device cpu")));
  }
}

TEST(EmulatedDevicesTest, AMissingOrdinalIsRefused) {
  EXPECT_THAT(OpenDevice("cuda:3", 1, Gpus({{0, "new", true}})),
              FailsWith(StatusCode::kInvalidArgument, "there is no cuda:3"));
}

TEST(DevicesTest, AnOldGpuIsPassedOverUnlessItIsAskedFor) {
  const GpuSource gpus = Gpus({{0, "a T4", false}});
  ASSERT_OK_AND_ASSIGN(const OpenedDevice device, OpenDevice("auto", 1, gpus));
  EXPECT_THAT(device.choice, AllOf(HasSubstr("Using cpu"), HasSubstr("a T4 is older than sm_80")));
  EXPECT_THAT(OpenDevice("cuda", 1, gpus), FailsWith(StatusCode::kUnimplemented, "a T4"));
}

TEST(DevicesTest, WithoutAGpuAutoSaysWhyItTookTheCpu) {
  const absl::Status missing = CudaDevices().status();
  if (missing.ok()) GTEST_SKIP() << "this machine has a GPU";
  const std::string reason(missing.message());
  ASSERT_OK_AND_ASSIGN(const OpenedDevice device, OpenDevice("auto", 1));
  EXPECT_THAT(device.choice, AllOf(HasSubstr("Using cpu"), HasSubstr(reason)));
  EXPECT_THAT(OpenDevice("cuda"), FailsWith(missing.code(), reason));
  EXPECT_THAT(OpenDevice("cuda:0"), FailsWith(missing.code(), "--device cpu"));
}

TEST(DevicesTest, CpuTakesTheThreadsThatItIsGiven) {
  ASSERT_OK_AND_ASSIGN(const OpenedDevice device, OpenDevice("cpu", 3));
  EXPECT_THAT(device.backend->description(), HasSubstr("3 threads"));
}

TEST(DevicesTest, OtherNamesAreRefused) {
  for (const char* name : {"", "gpu", "CPU", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    EXPECT_THAT(OpenDevice(name), FailsWith(StatusCode::kInvalidArgument, "must be auto, cpu"))
        << name;
  }
}

}  // namespace
}  // namespace tessera::testing
