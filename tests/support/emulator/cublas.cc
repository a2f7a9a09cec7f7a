// Stands in for cuBLASLt. The back end would quietly fall back if a call were refused, so a call
// that breaks a rule of the manual, or that would miss the fast kernels, faults the stream instead.
#include <cublasLt.h>

#include <string_view>

#include "engine/backend/cuda/blas_gemm.h"
#include "tests/support/emulator/runtime.h"
#include "tests/support/emulator/settings.h"

inline namespace emulated_cuda {

namespace emulator = tessera::emulator;

struct EmulatedLibrary {};

struct EmulatedProduct {
  cublasComputeType_t compute;
  cudaDataType scale;
  int32_t transform_a = CUBLAS_OP_N;
};

// Column-major.
struct EmulatedLayout {
  cudaDataType type;
  uint64_t rows;
  uint64_t columns;
  int64_t stride;

  size_t element_bytes() const { return type == CUDA_R_8I ? 1 : 4; }
  bool operator==(const EmulatedLayout&) const = default;
};

struct EmulatedPreference {
  uint64_t workspace_bytes = 0;
};

namespace {

constexpr size_t kFastWorkspaceBytes = 32 << 20;
constexpr size_t kAssumedAlignment = 256;  // Unless the preference says otherwise.

template <typename Object>
cublasStatus_t Create(Object** handle, const Object& object) {
  *handle = new Object(object);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Object>
cublasStatus_t Destroy(Object* handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Field>
cublasStatus_t Set(Field& field, const void* value, size_t bytes) {
  if (bytes != sizeof(field)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

bool IsUsable(const void* data, size_t bytes) {
  return reinterpret_cast<uintptr_t>(data) % kAssumedAlignment == 0 &&
         emulator::OnDevice(data, bytes);
}

struct Operand {
  const void* data;
  EmulatedLayout layout;

  bool Usable() const {
    return IsUsable(data, layout.stride * layout.columns * layout.element_bytes());
  }
  bool Padded() const {
    return layout.rows % 4 == 0 && layout.stride >= layout.rows &&
           layout.stride * layout.element_bytes() % 16 == 0;
  }
  const int8_t* column(size_t index) const {
    return static_cast<const int8_t*>(data) + index * layout.stride;
  }
};

std::string_view BrokenRule(const EmulatedProduct& product, const Operand& a, const Operand& b,
                            const Operand& d) {
  if (product.compute != CUBLAS_COMPUTE_32I || product.scale != CUDA_R_32I ||
      a.layout.type != CUDA_R_8I || b.layout.type != CUDA_R_8I || d.layout.type != CUDA_R_32I) {
    return "the types must be int8 in, and int32 otherwise";
  }
  if (product.transform_a != CUBLAS_OP_T) return "A must be transposed";
  if (a.layout.rows != b.layout.rows || a.layout.columns != d.layout.rows ||
      b.layout.columns != d.layout.columns) {
    return "the shapes do not match";
  }
  if (!a.Padded() || !b.Padded() || !d.Padded()) return "m and k must be padded";
  if (!a.Usable() || !b.Usable() || !d.Usable()) return "a matrix is misaligned or out of bounds";
  return {};
}

void Multiply(const Operand& a, const Operand& b, int32_t alpha, int32_t* d, int64_t stride) {
  for (size_t n = 0; n < b.layout.columns; ++n) {
    for (size_t m = 0; m < a.layout.columns; ++m) {
      int32_t sum = 0;
      for (size_t k = 0; k < a.layout.rows; k += 16) {
        for (size_t i = 0; i < 16; ++i) sum += a.column(m)[k + i] * b.column(n)[k + i];
      }
      d[n * stride + m] = alpha * sum;
    }
  }
}

bool Declines(const EmulatedLayout& b) {
  return emulator::settings.blas == emulator::Blas::kEvenRowsOnly && b.columns % 2 != 0;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* library) { return Create(library, {}); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t library) { return Destroy(library); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                        cudaDataType scale) {
  return Create(product, {compute, scale});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return Destroy(product); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t /*attribute*/,
                                              const void* value, size_t bytes) {
  return Set(product->transform_a, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  return Create(layout, {type, rows, columns, stride});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return Destroy(layout);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t /*attribute*/,
                                                const void* value, size_t bytes) {
  return Set(layout->columns, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return Create(preference, {});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return Destroy(preference);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t /*attribute*/,
    const void* value, size_t bytes) {
  return Set(preference->workspace_bytes, value, bytes);
}

// The one algorithm takes all the workspace that it is offered, and remembers how much that was.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*library*/, cublasLtMatmulDesc_t /*product*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int wanted, cublasLtMatmulHeuristicResult_t* results,
    int* count) {
  if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
  ++emulator::counts.blas_heuristics;
  if (emulator::settings.blas == emulator::Blas::kDeclines) return CUBLAS_STATUS_NOT_SUPPORTED;
  results[0] = {
      {{preference->workspace_bytes}}, preference->workspace_bytes, CUBLAS_STATUS_SUCCESS};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t /*library*/,
                                       cublasLtMatmulDesc_t /*product*/,
                                       cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                       const cublasLtMatmulAlgo_t* algorithm,
                                       cublasLtMatmulHeuristicResult_t* result) {
  result->workspaceSize = algorithm->data[0];
  return Declines(*b) ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*library*/, cublasLtMatmulDesc_t product,
                              const void* alpha, const void* a_data, cublasLtMatrixLayout_t a,
                              const void* b_data, cublasLtMatrixLayout_t b, const void* beta,
                              const void* c_data, cublasLtMatrixLayout_t c, void* d_data,
                              cublasLtMatrixLayout_t d, const cublasLtMatmulAlgo_t* algorithm,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  if (Declines(*b)) return CUBLAS_STATUS_NOT_SUPPORTED;
  const Operand left{a_data, *a};
  const Operand right{b_data, *b};
  std::string_view broken = BrokenRule(*product, left, right, {d_data, *d});
  if (c_data != d_data || *c != *d || *static_cast<const int32_t*>(beta) != 0 ||
      a->rows % 16 != 0) {
    broken = "only C = D, beta = 0 and k in multiples of 16 are emulated";
  }
  if (algorithm->data[0] < kFastWorkspaceBytes || workspace_bytes < algorithm->data[0] ||
      !IsUsable(workspace, workspace_bytes)) {
    broken = "the fast kernels need an aligned workspace of 32 MiB";
  }
  ++emulator::counts.blas_products;
  emulator::Enqueue(stream, [=, factor = *static_cast<const int32_t*>(alpha), stride = d->stride] {
    if (!broken.empty()) return "cuBLASLt: " + std::string(broken);
    Multiply(left, right, factor, static_cast<int32_t*>(d_data), stride);
    return std::string();
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace emulated_cuda

void* tessera::gpu::FindCublasLtFunction(const char* name) {
  if (emulator::settings.blas == emulator::Blas::kMissing) return nullptr;
#define TESSERA_EXPORT(function) \
  if (std::string_view(name) == #function) return reinterpret_cast<void*>(function)
  TESSERA_EXPORT(cublasLtCreate);
  TESSERA_EXPORT(cublasLtDestroy);
  TESSERA_EXPORT(cublasLtMatmulDescCreate);
  TESSERA_EXPORT(cublasLtMatmulDescDestroy);
  TESSERA_EXPORT(cublasLtMatmulDescSetAttribute);
  TESSERA_EXPORT(cublasLtMatrixLayoutCreate);
  TESSERA_EXPORT(cublasLtMatrixLayoutDestroy);
  TESSERA_EXPORT(cublasLtMatrixLayoutSetAttribute);
  TESSERA_EXPORT(cublasLtMatmulPreferenceCreate);
  TESSERA_EXPORT(cublasLtMatmulPreferenceDestroy);
  TESSERA_EXPORT(cublasLtMatmulPreferenceSetAttribute);
  TESSERA_EXPORT(cublasLtMatmulAlgoGetHeuristic);
  TESSERA_EXPORT(cublasLtMatmulAlgoCheck);
  TESSERA_EXPORT(cublasLtMatmul);
#undef TESSERA_EXPORT
  return nullptr;
}
