#include <atomic>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/base/thread_pool.h"
#include "engine/runtime/compare.h"
#include "tests/engine/backend/op_test.h"

namespace tessera::testing {
namespace {

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

class RunnerTest : public OpTest {
 protected:
  Graph SmallNetwork() {
    return GraphOf(3, [&](Value x) {
      x = Activate(Conv(random.Layer(32, 27), x, {3, 2, 0}), Activation::kRelu);
      x = Norm(random.Norm(32), Conv(random.Layer(32, 9 * 32), x, {3, 1, 1}));
      return Mean(Attention(Linear(random.Layer(32, 32), x), {x, x}, {.head_dim = 16}));
    });
  }
};
TESSERA_ON_EVERY_BACKEND(RunnerTest);

TEST_P(RunnerTest, APausedRunSurvivesOtherRuns) {
  const Graph graph = SmallNetwork();
  const Items items = RandomItems({{9, 7}}, 3);
  ASSERT_OK_AND_ASSIGN(const auto paused, Runner::Create(graph, backend(), {}));
  ASSERT_OK_AND_ASSIGN(const auto other, Runner::Create(graph, backend(), {}));
  const std::vector<InputRows> inputs = AsInputRows(items[0]);
  const BatchItem item{.inputs = inputs};
  ASSERT_OK(paused->Start({&item, 1}));
  size_t steps = 1;
  for (; !paused->Resume([] { return true; }); ++steps)
    ASSERT_OK(other->Run(RandomItems({{5, 5}}, 3)));
  EXPECT_EQ(steps, paused->graph().nodes.size() - 1);

  ASSERT_OK_AND_ASSIGN(const Items resumed, paused->TakeOutputs());
  paused->Trim();
  ASSERT_OK_AND_ASSIGN(const Items straight, paused->Run(items));
  EXPECT_TRUE(HasSameBits(resumed[0][0], straight[0][0]));
}

TEST_P(RunnerTest, BadItemsAreRefused) {
  ASSERT_OK_AND_ASSIGN(const auto network, Runner::Create(SmallNetwork(), backend(), {}));
  EXPECT_THAT(network->Check(AsInputRows(RandomItems({{2, 9}}, 3)[0])),
              FailsWith(kInvalid, "9x2 is too small"));

  Builder builder;
  const Value ids = builder.Input(ElementType::kInt32, 1);
  const Matrix table(3, 4, random.Vector(12));
  const Value sum = Embed(table, ids) + Embed(table, Positions(builder, ids.layout()));
  ASSERT_OK_AND_ASSIGN(const auto runner,
                       Runner::Create(builder.Finish({sum}).value(), backend(), {}));
  for (const std::vector<int32_t>& bad : {std::vector{0, 3}, {-1}, {0, 0, 0, 0}}) {
    const Items items = {{HostTensor::OfInts(bad)}};
    EXPECT_THAT(runner->Check(AsInputRows(items[0])), FailsWith(kInvalid, "outside the 3 rows"));
    EXPECT_THAT(runner->Run(items), FailsWith(kInvalid, "outside the 3 rows"));
  }
}

TEST_P(RunnerTest, AgreesWithThePortablePathNodeByNode) {
  ASSERT_OK_AND_ASSIGN(const auto portable, MakeCpuBackend({1, "portable"}));
  ASSERT_OK_AND_ASSIGN(const auto differences,
                       CompareBackends(SmallNetwork(), RandomItems({{9, 7}, {5, 12}}, 3), *portable,
                                       backend(), {Precision::kFloat32}));
  EXPECT_EQ(differences.size(), 6);
  for (const NodeDifference& node : differences) EXPECT_LT(node.relative_error, 1e-4) << node.node;
}

TEST(CpuBackendTest, ThreadsDoNotChangeAnyBit) {
  RandomValues random;
  const Graph graph = GraphOf(64, [&](Value x) {
    x = Norm(random.Norm(160), Conv(random.Layer(160, 9 * 64), x, {3, 1, 1}));
    return Linear(random.Layer(200, 160), Attention(x, {x, x}, {.head_dim = 32}));
  });
  const std::vector<std::vector<HostTensor>> items = {{random.Tensor({23, 13}, 64)},
                                                      {random.Tensor({3, 5}, 64)}};
  for (const std::string& set : CpuInstructionSets()) {
    for (const Precision precision : {Precision::kInt8, Precision::kFloat32}) {
      const auto run = [&](int threads) {
        const auto backend = MakeCpuBackend({threads, set}).value();
        return Runner::Create(graph, *backend, {precision}).value()->Run(items).value()[0][0];
      };
      const HostTensor single = run(1);
      for (const int threads : {2, 5}) EXPECT_TRUE(HasSameBits(run(threads), single)) << set;
    }
  }
}

TEST(CpuBackendTest, AnUnknownInstructionSetIsRefused) {
  EXPECT_THAT(MakeCpuBackend({.instruction_set = "mmx"}), FailsWith(kInvalid, "portable"));
}

TEST(ThreadPoolTest, RunsEachIndexOnceOnAThreadOfItsOwn) {
  ThreadPool pool(4);
  std::atomic<bool> busy[4] = {};
  for (int round = 0; round < 2000; ++round) {
    std::vector<int> calls(round % 23);
    pool.ParallelFor(static_cast<int>(calls.size()), [&](int index, int thread) {
      EXPECT_FALSE(busy[thread].exchange(true));
      ++calls[index];
      busy[thread] = false;
    });
    ASSERT_THAT(calls, ::testing::Each(1));
  }
}

TEST(ThreadPoolTest, RunsEachIndexOfNestedLoopsOnce) {
  ThreadPool pool(3);
  for (int round = 0; round < 300; ++round) {
    const int outer = 1 + round % 4;
    std::vector<int> calls(outer * 7 * 2);
    pool.ParallelFor(outer, [&](int a, int /*thread*/) {
      pool.ParallelFor(7, [&](int b, int /*thread*/) {
        pool.ParallelFor(2, [&](int c, int /*thread*/) { ++calls[(a * 7 + b) * 2 + c]; });
      });
    });
    ASSERT_THAT(calls, ::testing::Each(1));
  }
}

}  // namespace
}  // namespace tessera::testing
