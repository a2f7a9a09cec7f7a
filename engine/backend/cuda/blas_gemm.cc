// For row-major Y[rows, outputs] = X[rows, depth] * W[outputs, depth]^T, column-major cuBLASLt sees
// A = W transposed, B = X and D = Y. That "TN" form is the only one that it runs on tensor cores.
#include "engine/backend/cuda/blas_gemm.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <span>

namespace tessera::gpu {
namespace {

// With less, an H100 is offered kernels for the previous generation, at half the speed.
constexpr uint64_t kWorkspaceBytes = 32 << 20;
constexpr int kCandidates = 4;
// Chunks start at multiples of this, which keeps them aligned to the 256 bytes that it assumes.
constexpr int kChunkMultiple = 128;

struct Library {
  // Converts to a pointer to the function.
  struct Found {
    void* address;
    template <typename Function>
    explicit operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };
  Found Find(const char* name) {
    void* address = FindCublasLtFunction(name);
    complete = complete && address != nullptr;
    return {address};
  }

  bool complete = true;
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared.
#define TESSERA_FUNCTION(name) \
  decltype(&cublasLt##name) name { Find("cublasLt" #name) }
  // NOLINTEND(bugprone-macro-parentheses)
  TESSERA_FUNCTION(Create);
  TESSERA_FUNCTION(Destroy);
  TESSERA_FUNCTION(MatmulDescCreate);
  TESSERA_FUNCTION(MatmulDescDestroy);
  TESSERA_FUNCTION(MatmulDescSetAttribute);
  TESSERA_FUNCTION(MatrixLayoutCreate);
  TESSERA_FUNCTION(MatrixLayoutDestroy);
  TESSERA_FUNCTION(MatrixLayoutSetAttribute);
  TESSERA_FUNCTION(MatmulPreferenceCreate);
  TESSERA_FUNCTION(MatmulPreferenceDestroy);
  TESSERA_FUNCTION(MatmulPreferenceSetAttribute);
  TESSERA_FUNCTION(MatmulAlgoGetHeuristic);
  TESSERA_FUNCTION(MatmulAlgoCheck);
  TESSERA_FUNCTION(Matmul);
#undef TESSERA_FUNCTION
};

bool Ok(cublasStatus_t status) { return status == CUBLAS_STATUS_SUCCESS; }

// One of the library's objects.
template <typename Handle>
struct Owned {
  explicit Owned(cublasStatus_t (*destroy)(Handle)) : destroy(destroy) {}
  ~Owned() {
    if (handle != nullptr) destroy(handle);
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  cublasStatus_t (*destroy)(Handle);
  Handle handle = nullptr;
};

// The library's view of one weight shape and bucket of row counts.
struct Plan {
  explicit Plan(const Library& lt)
      : weight(lt.MatrixLayoutDestroy), x(lt.MatrixLayoutDestroy), sums(lt.MatrixLayoutDestroy) {}

  Owned<cublasLtMatrixLayout_t> weight;
  Owned<cublasLtMatrixLayout_t> x;
  Owned<cublasLtMatrixLayout_t> sums;
  std::array<cublasLtMatmulHeuristicResult_t, kCandidates> candidates{};  // Fastest first.
  int candidate_count = 0;
};

// Four buckets per doubling.
int Bucket(int rows) { return RoundUp(rows, std::max(16U, std::bit_floor<unsigned>(rows) / 4)); }

Floats SomeRows(Floats x, int first, int count) {
  if (x.data != nullptr) x.data = x.row(first);
  x.rows = count;
  return x;
}

class CublasLtGemm final : public BlasGemm {
 public:
  explicit CublasLtGemm(Stream& stream) : stream_(stream) {}

  bool Open() {
    void* workspace = nullptr;
    if (!lt_.complete || cudaMalloc(&workspace, kWorkspaceBytes) != cudaSuccess) return false;
    workspace_.reset(static_cast<std::byte*>(workspace));
    const int32_t transposed = CUBLAS_OP_T;
    return Ok(lt_.Create(&library_.handle)) &&
           Ok(lt_.MatmulDescCreate(&product_.handle, CUBLAS_COMPUTE_32I, CUDA_R_32I)) &&
           Ok(lt_.MatmulDescSetAttribute(product_.handle, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                         sizeof(transposed))) &&
           Ok(lt_.MatmulPreferenceCreate(&preference_.handle)) &&
           Ok(lt_.MatmulPreferenceSetAttribute(preference_.handle,
                                               CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                               &kWorkspaceBytes, sizeof(kWorkspaceBytes)));
  }

  void Multiply(const Bytes& x, const int8_t* weight, const Epilogue& epilogue) override {
    const int outputs = RoundUp(epilogue.out.channels, kChannelMultiple);
    const size_t row_bytes = sizeof(int32_t) * outputs;
    // A chunk's sums should still be in L2 when Dequantize reads them.
    const auto fitting = static_cast<int>(stream_.l2_bytes() / 2 / row_bytes);
    const int chunk = std::max(fitting / kChunkMultiple, 1) * kChunkMultiple;
    auto* sums = reinterpret_cast<int32_t*>(stream_.Scratch(std::min(chunk, x.rows) * row_bytes));
    for (int first = 0; first < x.rows && stream_.ok(); first += chunk) {
      const int rows = std::min(chunk, x.rows - first);
      const Bytes inputs{x.row(first), x.scales + first, rows, x.stride};
      Epilogue part = epilogue;
      part.residual = SomeRows(epilogue.residual, first, rows);
      part.out = SomeRows(epilogue.out, first, rows);
      if (ComputeSums(inputs, weight, outputs, sums)) {
        Dequantize(stream_, sums, outputs, inputs.scales, part);
      } else {
        MultiplyInt8(stream_, inputs, /*is_unsigned=*/false, Window(), weight, part);
      }
    }
  }

 private:
  // A plan without candidates is kept too, so that the library is asked only once.
  const Plan& PlanFor(int outputs, int depth, int rows) {
    const auto [entry, is_new] = plans_.try_emplace({outputs, depth, rows}, lt_);
    Plan& plan = entry->second;
    if (!is_new) return plan;
    int count = 0;
    if (Ok(lt_.MatrixLayoutCreate(&plan.weight.handle, CUDA_R_8I, depth, outputs, depth)) &&
        Ok(lt_.MatrixLayoutCreate(&plan.x.handle, CUDA_R_8I, depth, rows, depth)) &&
        Ok(lt_.MatrixLayoutCreate(&plan.sums.handle, CUDA_R_32I, outputs, rows, outputs)) &&
        Ok(lt_.MatmulAlgoGetHeuristic(
            library_.handle, product_.handle, plan.weight.handle, plan.x.handle, plan.sums.handle,
            plan.sums.handle, preference_.handle, kCandidates, plan.candidates.data(), &count))) {
      plan.candidate_count = count;
    }
    return plan;
  }

  bool SetRows(const Owned<cublasLtMatrixLayout_t>& layout, uint64_t rows) const {
    return Ok(lt_.MatrixLayoutSetAttribute(layout.handle, CUBLASLT_MATRIX_LAYOUT_COLS, &rows,
                                           sizeof(rows)));
  }

  // Returns whether the library took the work.
  bool ComputeSums(const Bytes& x, const int8_t* weight, int outputs, int32_t* sums) {
    const Plan& plan = PlanFor(outputs, x.stride, Bucket(x.rows));
    if (plan.candidate_count == 0 || !SetRows(plan.x, x.rows) || !SetRows(plan.sums, x.rows)) {
      return false;
    }
    const int32_t one = 1;
    const int32_t zero = 0;
    for (const auto& candidate : std::span(plan.candidates).first(plan.candidate_count)) {
      // It was chosen for the bucket, and may not suit this number of rows.
      cublasLtMatmulHeuristicResult_t checked{};
      if (Ok(candidate.state) &&
          Ok(lt_.MatmulAlgoCheck(library_.handle, product_.handle, plan.weight.handle,
                                 plan.x.handle, plan.sums.handle, plan.sums.handle, &candidate.algo,
                                 &checked)) &&
          checked.workspaceSize <= kWorkspaceBytes &&
          Ok(lt_.Matmul(library_.handle, product_.handle, &one, weight, plan.weight.handle, x.data,
                        plan.x.handle, &zero, sums, plan.sums.handle, sums, plan.sums.handle,
                        &candidate.algo, workspace_.get(), kWorkspaceBytes, stream_.handle()))) {
        return true;
      }
    }
    return false;
  }

  Stream& stream_;
  Library lt_;
  DeviceMemory workspace_;
  Owned<cublasLtHandle_t> library_{lt_.Destroy};
  Owned<cublasLtMatmulDesc_t> product_{lt_.MatmulDescDestroy};
  Owned<cublasLtMatmulPreference_t> preference_{lt_.MatmulPreferenceDestroy};
  std::map<std::array<int, 3>, Plan> plans_;
};

}  // namespace

std::unique_ptr<BlasGemm> BlasGemm::Create(Stream& stream) {
  auto gemm = std::make_unique<CublasLtGemm>(stream);
  return gemm->Open() ? std::move(gemm) : nullptr;
}

}  // namespace tessera::gpu
