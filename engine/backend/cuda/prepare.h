// Turns nodes into kernels.
#pragma once

#include <memory>
#include <span>

#include "engine/backend/backend.h"
#include "engine/backend/cuda/blas_gemm.h"
#include "engine/backend/cuda/kernels.h"

namespace tessera::gpu {

// The parts of a back end that its kernels use.
struct Context {
  Backend& backend;
  Stream& stream;
  BlasGemm* blas;      // May be null.
  const float* signs;  // RotationSigns(), on the device.
};

// Weights on the device, or null if there are none.
using Constant = std::shared_ptr<Buffer>;

template <typename T>
T* Data(const Constant& constant) {
  return constant == nullptr ? nullptr : reinterpret_cast<T*>(constant->data());
}

absl::StatusOr<Constant> UploadFloats(Backend& backend, std::span<const float> values);

absl::StatusOr<std::unique_ptr<Kernel>> PrepareNode(const Context& context, const Graph& graph,
                                                    const Node& node);

}  // namespace tessera::gpu
