// The emulator must notice the mistakes that it is there to notice.
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <string>

#include "gmock/gmock.h"
#include "tests/support/emulator/settings.h"

namespace tessera::emulator {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsNan;

constexpr int kThreads = 64;
using Values = std::array<float, kThreads>;
using TestKernel = void (*)(float* values);

struct alignas(16) Four {
  float values[4];
};

float* SharedFloats() { return reinterpret_cast<float*>(ptx::SharedMemory()); }

class EmulatedGpuTest : public ::testing::Test {
 protected:
  void SetUp() override {
    cudaStreamCreateWithFlags(&config.stream, cudaStreamNonBlocking);
    cudaMalloc(&device, sizeof(Values));
    cudaMallocHost(&host, sizeof(Values));
  }
  void TearDown() override {
    cudaStreamDestroy(config.stream);
    cudaFree(device);
    cudaFreeHost(host);
    settings = {};
  }

  // Runs one block on the values 0, 1, 2, ..., and returns its fault or nothing.
  std::string Run(TestKernel kernel) {
    for (int i = 0; i < kThreads; ++i) values()[i] = static_cast<float>(i);
    cudaMemcpyAsync(device, host, sizeof(Values), cudaMemcpyHostToDevice, config.stream);
    cudaError_t error = cudaLaunchKernelEx(&config, kernel, static_cast<float*>(device));
    cudaMemcpyAsync(host, device, sizeof(Values), cudaMemcpyDeviceToHost, config.stream);
    if (error == cudaSuccess) error = cudaStreamSynchronize(config.stream);
    return error == cudaSuccess ? "" : cudaGetErrorString(error);
  }
  Values& values() const { return *static_cast<Values*>(host); }

  cudaLaunchConfig_t config{dim3(1), dim3(kThreads), sizeof(Values)};
  void* device = nullptr;
  void* host = nullptr;
};

template <bool kBarrier>
void Reverse(float* values) {
  SharedFloats()[threadIdx.x] = values[threadIdx.x];
  if (kBarrier) __syncthreads();
  values[threadIdx.x] = SharedFloats()[kThreads - 1 - threadIdx.x];
}

TEST_F(EmulatedGpuTest, AMissingBarrierShowsInEveryOrder) {
  for (const Order order : {Order::kForward, Order::kReverse, Order::kShuffled}) {
    settings.order = order;
    ASSERT_EQ(Run(Reverse<true>), "");
    for (int i = 0; i < kThreads; ++i) EXPECT_EQ(values()[i], kThreads - 1 - i);
    ASSERT_EQ(Run(Reverse<false>), "");
    EXPECT_THAT(values(), ::testing::Contains(IsNan()));
  }
}

TEST_F(EmulatedGpuTest, TheOrderVariesSoThatALuckyRaceShows) {
  const TestKernel broadcast = [](float* values) {
    if (threadIdx.x == 0) SharedFloats()[0] = 1;
    values[threadIdx.x] = SharedFloats()[0];
  };
  int correct = 0;
  for (int launch = 0; launch < 3; ++launch) {
    ASSERT_EQ(Run(broadcast), "");
    correct += std::ranges::count(values(), 1.0F) == kThreads;
  }
  EXPECT_THAT(correct, ::testing::AnyOf(1, 2));
}

TEST_F(EmulatedGpuTest, ABarrierThatSomeThreadsSkipIsADeadlock) {
  EXPECT_THAT(Run([](float*) {
                if (threadIdx.x < 40) __syncthreads();
              }),
              HasSubstr("deadlock: 24 threads have exited, 40 wait for their block"));
}

TEST_F(EmulatedGpuTest, AShuffleWithAnExitedLaneIsADeadlock) {
  EXPECT_THAT(Run([](float* values) {
                if (threadIdx.x != 5) values[0] = __shfl_xor_sync(UINT32_MAX, 1, 1);
              }),
              HasSubstr("31 for their warp"));
}

TEST_F(EmulatedGpuTest, LanesMustMeetAtTheSameInstruction) {
  EXPECT_THAT(Run([](float* values) {
                if (threadIdx.x % 2 == 0) __syncwarp();
                values[threadIdx.x] = __shfl_xor_sync(UINT32_MAX, 1, 1);
              }),
              HasSubstr("different instructions"));
}

TEST_F(EmulatedGpuTest, ThreadsMustMeetAtTheSameBarrier) {
  const TestKernel divided = [](float*) {
    if (threadIdx.x < 32) __syncthreads();
    if (threadIdx.x >= 32) __syncthreads();
  };
  EXPECT_THAT(Run(divided), HasSubstr("different barriers"));
}

TEST_F(EmulatedGpuTest, AMisalignedLoadFaultsTheStreamForGood) {
  const TestKernel aligned = [](float* values) {
    values[0] = ptx::LoadVector<Four>(values + 4).values[1];
  };
  ASSERT_EQ(Run(aligned), "");
  EXPECT_EQ(values()[0], 5);
  EXPECT_THAT(Run([](float* values) { values[0] = ptx::LoadVector<Four>(values + 2).values[1]; }),
              HasSubstr("misaligned"));
  EXPECT_THAT(Run(aligned), HasSubstr("misaligned"));
}

template <int kPending>
void CopyThroughShared(float* values) {
  if (threadIdx.x % 4 == 0)
    ptx::CopyAsync(SharedFloats() + threadIdx.x, values + threadIdx.x, true);
  ptx::CommitCopies();
  ptx::WaitForCopies<kPending>();
  __syncthreads();
  values[threadIdx.x] = 2 * SharedFloats()[threadIdx.x];
}

TEST_F(EmulatedGpuTest, AnAsynchronousCopyArrivesOnlyAtItsWait) {
  ASSERT_EQ(Run(CopyThroughShared<0>), "");
  EXPECT_EQ(values()[7], 14);
  ASSERT_EQ(Run(CopyThroughShared<1>), "");
  EXPECT_THAT(values(), Each(IsNan()));
}

TEST_F(EmulatedGpuTest, MatrixLoadsMustStayInSharedMemory) {
  EXPECT_THAT(Run([](float*) {
                uint32_t fragment[4];
                ptx::LoadMatrices(fragment, SharedFloats() + 4 * (threadIdx.x % 32));
              }),
              HasSubstr("outside shared memory"));
}

TEST_F(EmulatedGpuTest, FreshMemoryIsNanAndWorkWaitsForTheHost) {
  values().fill(1);
  cudaMemcpyAsync(host, device, sizeof(Values), cudaMemcpyDeviceToHost, config.stream);
  EXPECT_THAT(values(), Each(1));
  ASSERT_EQ(cudaStreamSynchronize(config.stream), cudaSuccess);
  EXPECT_THAT(values(), Each(IsNan()));
}

TEST_F(EmulatedGpuTest, TheHostCannotTouchDeviceMemory) {
  ASSERT_EQ(Run(Reverse<true>), "");
  EXPECT_DEATH(*static_cast<volatile float*>(device) = 1, "");
}

TEST_F(EmulatedGpuTest, AWriteJustPastABufferIsFound) {
  void* small = nullptr;
  ASSERT_EQ(cudaMalloc(&small, sizeof(float)), cudaSuccess);
  const TestKernel overrun = [](float* values) { values[1] = 0; };
  ASSERT_EQ(cudaLaunchKernelEx(&config, overrun, static_cast<float*>(small)), cudaSuccess);
  EXPECT_THAT(cudaGetErrorString(cudaStreamSynchronize(config.stream)), HasSubstr("past the end"));
  cudaFree(small);
}

TEST_F(EmulatedGpuTest, LaunchesKeepToAGpusLimits) {
  const TestKernel nothing = [](float*) {};
  config.dynamicSmemBytes = 49 << 10;
  EXPECT_EQ(Run(nothing), "invalid argument");
  EXPECT_NE(cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10),
            cudaSuccess);
  cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 49 << 10);
  EXPECT_EQ(Run(nothing), "");
  for (const dim3 grid : {dim3(0), dim3(1, 65536)}) {
    config.gridDim = grid;
    EXPECT_THAT(Run(nothing), HasSubstr("invalid configuration"));
  }
}

}  // namespace
}  // namespace tessera::emulator
