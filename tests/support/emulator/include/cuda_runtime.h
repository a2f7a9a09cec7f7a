// Stands in for the toolkit's header: the part of CUDA C++ and of its runtime that the back end
// uses, and a host twin of each function in engine/backend/cuda/ptx.h.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)

// The namespace keeps these apart from the real ones in a program that has both.
inline namespace emulated_cuda {

inline constexpr int CUDART_VERSION = 13000;

struct dim3 {
  dim3() = default;
  explicit dim3(unsigned x, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x = 1;
  unsigned y = 1;
  unsigned z = 1;
};

enum cudaError_t : uint8_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorInsufficientDriver,
  cudaErrorNoDevice,
  cudaErrorInvalidDevice,
  cudaErrorLaunchFailure,
};
enum cudaMemcpyKind : uint8_t {
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice
};
enum cudaFuncAttribute : uint8_t { cudaFuncAttributeMaxDynamicSharedMemorySize };
inline constexpr unsigned cudaStreamNonBlocking = 1;

using cudaStream_t = struct EmulatedStream*;

struct cudaDeviceProp {
  const char* name;
  size_t totalGlobalMem;
  int major;
  int minor;
  int multiProcessorCount;
  int l2CacheSize;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes = 0;
  cudaStream_t stream = nullptr;
};

// For cudaErrorLaunchFailure, describes the latest fault.
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal);
cudaError_t cudaSetDevice(int ordinal);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaMallocHost(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream);

// Those of the running thread.
inline dim3 threadIdx;
inline dim3 blockIdx;
inline dim3 blockDim;

void __syncthreads(int line = __builtin_LINE());
void __syncwarp();
float __shfl_xor_sync(unsigned lanes, float value, int distance);

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline int __float2int_rn(float x) {
  if (std::abs(x) < 0x1p31F) return static_cast<int>(std::rint(x));
  if (std::isnan(x)) return 0;
  return x < 0 ? INT32_MIN : INT32_MAX;
}

}  // namespace emulated_cuda

namespace tessera::emulator {

cudaError_t AllowSharedBytes(const void* kernel, int bytes);
cudaError_t Launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> thread);
// Ends the running kernel with an error.
[[noreturn]] void Fault(const char* what);

inline void CheckAlignment(const void* address, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) Fault("misaligned address");
}

void WaitForCopies(int pending);

}  // namespace tessera::emulator

inline namespace emulated_cuda {

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute /*attribute*/, int value) {
  return tessera::emulator::AllowSharedBytes(reinterpret_cast<const void*>(kernel), value);
}

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return tessera::emulator::Launch(
      *config, reinterpret_cast<const void*>(kernel),
      [kernel, copies = std::tuple<Parameters...>(arguments...)] { std::apply(kernel, copies); });
}

}  // namespace emulated_cuda

namespace tessera::ptx {

std::byte* SharedMemory();

template <typename T>
T LoadVector(const void* from) {
  static_assert(std::alignment_of_v<T> == sizeof(T));
  emulator::CheckAlignment(from, sizeof(T));
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}
template <typename T>
void StoreVector(void* to, T value) {
  static_assert(std::alignment_of_v<T> == sizeof(T));
  emulator::CheckAlignment(to, sizeof(T));
  std::memcpy(to, &value, sizeof(T));
}

inline float FastExp(float x) { return std::exp(x); }
uint32_t PackBf16(float low, float high);

void CopyAsync(void* to, const void* from, bool present);
void CommitCopies();
template <int kPending>
void WaitForCopies() {
  emulator::WaitForCopies(kPending);
}

void LoadMatrices(uint32_t (&to)[4], const void* row);
void LoadMatricesTransposed(uint32_t (&to)[4], const void* row);
void MmaSigned(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void MmaUnsigned(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void MmaBf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

}  // namespace tessera::ptx
