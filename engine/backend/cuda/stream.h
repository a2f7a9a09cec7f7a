#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>

namespace tessera::gpu {

struct FreeOnDevice {
  void operator()(std::byte* memory) const { cudaFree(memory); }
};
using DeviceMemory = std::unique_ptr<std::byte, FreeOnDevice>;

// A device's one queue of work, and the first error on it. The error stays for good and later
// launches are dropped: runs interleave, so there is no telling whose results it has spoilt.
class Stream {
 public:
  Stream(int ordinal, const cudaDeviceProp& properties);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Makes the device current on the calling thread.
  void Bind() { Check(cudaSetDevice(ordinal_), "cudaSetDevice"); }
  // Keeps `result` if it is the first error, and returns ok(). `call` must be a literal.
  bool Check(cudaError_t result, const char* call);
  // Device memory for the use of one op, until the next call. Null after an error.
  std::byte* Scratch(size_t bytes);

  bool ok() const { return error_ == cudaSuccess; }
  cudaError_t error() const { return error_; }
  const char* failed_call() const { return failed_call_; }
  cudaStream_t handle() const { return handle_; }
  int multiprocessors() const { return multiprocessors_; }
  size_t l2_bytes() const { return l2_bytes_; }

 private:
  int ordinal_;
  int multiprocessors_;
  size_t l2_bytes_;
  cudaStream_t handle_ = nullptr;
  cudaError_t error_ = cudaSuccess;
  const char* failed_call_ = "";
  DeviceMemory scratch_;
  size_t scratch_bytes_ = 0;
};

}  // namespace tessera::gpu
