#pragma once

#include <cstdint>
#include <memory>

#include "engine/backend/cuda/kernels.h"

namespace tessera::gpu {

// Null if cuBLASLt is not installed. It is loaded on first use, so that programs start without it.
void* FindCublasLtFunction(const char* name);

// Linear ops in int8 through cuBLASLt, which gives int32 sums and no more; Dequantize follows it.
class BlasGemm {
 public:
  // Null if the library is missing or cannot start.
  static std::unique_ptr<BlasGemm> Create(Stream& stream);
  virtual ~BlasGemm() = default;

  // As MultiplyInt8 with the default window and signed inputs, to which it leaves the shapes that
  // the library declines. The weight's rows must be padded with zeros to kChannelMultiple.
  virtual void Multiply(const Bytes& x, const int8_t* weight, const Epilogue& epilogue) = 0;
};

}  // namespace tessera::gpu
