// What the op tests do not reach: the CUDA back end's own thresholds, fallbacks and errors.
#include <cstring>
#include <numeric>

#include "engine/runtime/compare.h"
#include "tests/engine/backend/op_test.h"
#include "tests/support/emulator/emulator.h"

namespace tessera::testing {
namespace {

using ::absl::StatusCode;
using emulator::Blas;

class GpuThresholdTest : public OpTest {
 protected:
  // For sizes at which the slow twin is too slow.
  static float ErrorAgainstCpu(const Graph& graph, const Items& items, Precision precision) {
    return CompareBackends(graph, items, TestBackend("Cpu_portable"), backend(), {precision})
        .value()
        .back()
        .relative_error;
  }
};
TESSERA_ON_EVERY_BACKEND(GpuThresholdTest);

TEST_P(GpuThresholdTest, RowsTooWideToKeepInSharedMemory) {
  for (const int width : {8192 + 128, 9001}) {
    const Graph graph = GraphOf(width, [&](Value x) { return Linear(random.Layer(9, width), x); });
    Check(graph, RandomItems({{1, 2}, {1, 1}}, width), Precision::kInt8, 1e-6F);
  }
}

TEST_P(GpuThresholdTest, ItemsOfManySegmentsBesideEmptyOnes) {
  const Items items = RandomItems({{1, 0}, {130, 131}, {1, 0}, {1, 129}, {1, 0}}, 6);
  NormOp norm = random.Norm(6);
  norm.span = Span::kItem;
  norm.groups = 2;
  for (const Graph& graph : {GraphOf(6, [&](Value x) { return Norm(norm, x); }),
                             GraphOf(6, [&](Value x) { return Softmax(x, Span::kItem); })}) {
    EXPECT_LE(ErrorAgainstCpu(graph, items, Precision::kFloat32), kFloatRounding);
  }
}

TEST_P(GpuThresholdTest, AGroupedNormRoundsItsOwnResult) {
  NormOp norm = random.Norm(96);
  norm.groups = 4;
  const Graph graph =
      GraphOf(96, [&](Value x) { return Linear(random.Layer(16, 96), Norm(norm, x)); });
  // The twin sums in double, so a value at a tie may round the other way.
  Check(graph, RandomItems({{1, 3}, {1, 8}}, 96), Precision::kInt8, 1.0F / 127);
}

TEST_P(GpuThresholdTest, HeadsOfEveryTileWidth) {
  for (const int width : {1, 6, 96, 128, 130, 192, 256}) {
    for (const bool cached : {false, true}) {
      const Graph graph = GraphOf(4 * width, [&](Value x) {
        const Value queries = Slice(x, 0, 2 * width);
        const KeysAndValues kv{Slice(x, 2 * width, width), Slice(x, 3 * width, width)};
        const AttentionOptions options{.head_dim = width, .causal = true};
        return cached ? Attention(queries, WriteCache(kSelfCache, 0, kv, width), options)
                      : Attention(queries, kv, options);
      });
      const Items items = RandomItems({{1, 67}, {1, 2}}, 4 * width, 2);
      SCOPED_TRACE(Cat(width, cached ? " cached" : ""));
      EXPECT_LE(ErrorAgainstCpu(graph, items, Precision::kFloat32), 10 * kFloatRounding);
      EXPECT_LE(ErrorAgainstCpu(graph, items, Precision::kInt8), 4.0F / 256);
    }
  }
}

TEST_P(GpuThresholdTest, AttentionTakesValuesPastTheRangeOfFloat16) {
  const Graph graph = GraphOf(48, [](Value x) {
    return Attention(Slice(x, 0, 16), {Slice(x, 16, 16), Slice(x, 32, 16)},
                     {.head_dim = 16, .scale = 1e-12F});
  });
  Check(graph, RandomItems({{1, 40}}, 48, 1e6F), Precision::kInt8, 4.0F / 256);
}

class EmulatedBackendTest : public ::testing::Test {
 protected:
  void SetUp() override { emulator::counts = {}; }
  void TearDown() override { emulator::settings = {}; }

  static HostTensor RunOn(Backend& backend, const Graph& graph, const HostTensor& x) {
    const std::vector<HostTensor> item = {x};
    return Runner::Create(graph, backend, {}).value()->Run({&item, 1}).value()[0][0];
  }
  static std::unique_ptr<Backend> Open() { return emulator::MakeEmulatedBackend().value(); }

  RandomValues random;
};

TEST_F(EmulatedBackendTest, EveryWayToMultiplyGivesTheBitsOfTheDefinition) {
  const Graph graph = GraphOf(200, [&](Value x) { return Linear(random.Layer(150, 200), x); });
  const HostTensor x = random.Tensor({1, 301}, 200);  // Chunks of 128, 128 and 45 rows.
  const HostTensor expected = SlowRun(Compile(graph, {}), {x})[0];
  for (const auto& [blas, products] : {std::pair{Blas::kWorking, 3},
                                       {Blas::kEvenRowsOnly, 2},
                                       {Blas::kDeclines, 0},
                                       {Blas::kMissing, 0}}) {
    for (const int multiprocessors : {1, 132}) {  // Large tiles, and small.
      emulator::settings = {.blas = blas, .multiprocessors = multiprocessors};
      emulator::counts = {};
      EXPECT_TRUE(HasSameBits(RunOn(*Open(), graph, x), expected));
      EXPECT_EQ(emulator::counts.blas_products, products);
    }
  }
}

TEST_F(EmulatedBackendTest, EachChunkTakesItsOwnRowsOfTheResidual) {
  const Graph graph = GraphOf(200, [&](Value x) {
    return Activate(Linear(random.Layer(150, 200), x) + Slice(x, 1, 150), Activation::kRelu);
  });
  const HostTensor x = random.Tensor({1, 301}, 200);
  emulator::settings.blas = Blas::kEvenRowsOnly;
  EXPECT_TRUE(IsNear(RunOn(*Open(), graph, x), SlowRun(Compile(graph, {}), {x})[0], 1e-6F));
}

TEST_F(EmulatedBackendTest, WeightsOfSeveralUploadsAreRoundedWhole) {
  const Graph graph = GraphOf(1024, [&](Value x) { return Linear(random.Layer(2100, 1024), x); });
  const HostTensor x = random.Tensor({1, 1}, 1024);
  EXPECT_TRUE(HasSameBits(RunOn(*Open(), graph, x), SlowRun(Compile(graph, {}), {x})[0]));
}

TEST_F(EmulatedBackendTest, LaterStepsOfABucketNeitherAllocateNorAskForAlgorithms) {
  const std::unique_ptr<Backend> backend = Open();
  const Graph graph = GraphOf(32, [&](Value x) {
    return Mean(Linear(random.Layer(32, 32), Linear(random.Layer(32, 32), x)));
  });
  ASSERT_OK_AND_ASSIGN(const auto runner, Runner::Create(graph, *backend, {}));
  const auto run = [&](int rows) {
    const std::vector<HostTensor> item = {random.Tensor({1, rows}, 32)};
    return runner->Run({&item, 1});
  };
  ASSERT_OK(run(16));
  const int64_t allocations = emulator::counts.allocations;
  for (const int rows : {15, 9, 16}) ASSERT_OK(run(rows));
  EXPECT_EQ(emulator::counts.allocations, allocations);
  EXPECT_EQ(emulator::counts.blas_heuristics, 1);
}

TEST_F(EmulatedBackendTest, UploadsInFlightDoNotOverwriteEachOther) {
  const std::unique_ptr<Backend> backend = Open();
  const std::vector<size_t> sizes = {3 << 20, 3 << 20, 3 << 20, 1, 9 << 20, 5};
  ASSERT_OK_AND_ASSIGN(const auto buffer,
                       backend->Allocate(std::reduce(sizes.begin(), sizes.end())));
  std::string expected;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto mark = static_cast<char>('a' + i);
    backend->Upload(buffer->data() + expected.size(), sizes[i],
                    [&](std::byte* to) { std::memset(to, mark, sizes[i]); });
    expected.append(sizes[i], mark);
  }
  ASSERT_OK_AND_ASSIGN(const std::byte* host, backend->Download(buffer->data(), buffer->size()));
  EXPECT_EQ(std::memcmp(host, expected.data(), expected.size()), 0);
}

TEST_F(EmulatedBackendTest, RunningOutOfMemoryHarmsNothingElse) {
  const std::unique_ptr<Backend> backend = Open();
  EXPECT_THAT(backend->Allocate(size_t{5} << 30U),
              FailsWith(StatusCode::kResourceExhausted, "5368709120 bytes"));
  EXPECT_OK(backend->Allocate(backend->AvailableBytes()));
  EXPECT_OK(backend->Synchronize());
}

TEST_F(EmulatedBackendTest, AFailedCallSurfacesAndStays) {
  const std::unique_ptr<Backend> backend = Open();
  ASSERT_OK_AND_ASSIGN(const auto buffer, backend->Allocate(8));
  backend->Copy(buffer->data() + 4, buffer->data(), 8);
  EXPECT_THAT(backend->Download(buffer->data(), 8), FailsWith(StatusCode::kInternal, "cudaMemcpy"));
  EXPECT_THAT(backend->Synchronize(), FailsWith(StatusCode::kInternal, "cuda:0"));
}

TEST_F(EmulatedBackendTest, SaysWhatTheGpuLacks) {
  emulator::settings.blas = Blas::kMissing;
  EXPECT_THAT(Open()->description(), ::testing::EndsWith("without cuBLASLt"));
  emulator::settings.major = 7;
  EXPECT_THAT(emulator::MakeEmulatedBackend(),
              FailsWith(StatusCode::kUnimplemented, "older than sm_80"));
}

}  // namespace
}  // namespace tessera::testing
