#include "engine/backend/cuda/stream.h"

#include <bit>

namespace tessera::gpu {

Stream::Stream(int ordinal, const cudaDeviceProp& properties)
    : ordinal_(ordinal),
      multiprocessors_(properties.multiProcessorCount),
      l2_bytes_(properties.l2CacheSize) {
  Bind();
  Check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "cudaStreamCreate");
  Scratch(l2_bytes_);  // Few ops need more, so that few steps allocate.
}

Stream::~Stream() {
  if (handle_ != nullptr) cudaStreamDestroy(handle_);
}

bool Stream::Check(cudaError_t result, const char* call) {
  if (ok() && result != cudaSuccess) {
    error_ = result;
    failed_call_ = call;
  }
  return ok();
}

std::byte* Stream::Scratch(size_t bytes) {
  if (bytes > scratch_bytes_ && Check(cudaStreamSynchronize(handle_), "cudaStreamSynchronize")) {
    scratch_ = nullptr;
    scratch_bytes_ = std::bit_ceil(bytes);
    void* memory = nullptr;
    if (Check(cudaMalloc(&memory, scratch_bytes_), "cudaMalloc of scratch memory")) {
      scratch_.reset(static_cast<std::byte*>(memory));
    }
  }
  return ok() ? scratch_.get() : nullptr;
}

}  // namespace tessera::gpu
