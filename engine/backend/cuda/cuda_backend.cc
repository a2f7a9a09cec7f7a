// The part of the back end that the emulator replaces: the public names, and loading cuBLASLt.
#include "engine/backend/cuda/cuda_backend.h"

#ifdef TESSERA_CUBLASLT
#include <dlfcn.h>

#include "engine/backend/cuda/blas_gemm.h"
#include "engine/backend/cuda/gpu_backend.h"
#endif

namespace tessera {

#ifdef TESSERA_CUBLASLT

void* gpu::FindCublasLtFunction(const char* name) {
  static void* const library = [] {
    void* found = dlopen(TESSERA_CUBLASLT, RTLD_NOW);
    return found != nullptr ? found : dlopen(TESSERA_CUDA_LIBRARIES "/" TESSERA_CUBLASLT, RTLD_NOW);
  }();
  return library == nullptr ? nullptr : dlsym(library, name);
}

absl::StatusOr<std::vector<CudaDevice>> CudaDevices() { return gpu::ListDevices(); }

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(int ordinal, int threads) {
  return gpu::MakeBackend(ordinal, threads);
}

#else

absl::StatusOr<std::vector<CudaDevice>> CudaDevices() {
  return absl::FailedPreconditionError("this program was built without the CUDA toolkit");
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(int /*ordinal*/, int /*threads*/) {
  return CudaDevices().status();
}

#endif

}  // namespace tessera
