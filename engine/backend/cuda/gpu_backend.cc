#include "engine/backend/cuda/gpu_backend.h"

#include <algorithm>
#include <bit>

#include "engine/backend/cuda/prepare.h"
#include "engine/base/resources.h"
#include "engine/base/thread_pool.h"

namespace tessera::gpu {
namespace {

constexpr int kOldestMajor = 8;
constexpr size_t kFewestUploadBytes = 8 << 20;
constexpr size_t kUploadAlignment = 256;
// Left free for scratch memory and for kernels that load on first use.
constexpr size_t kReservedBytes = 256 << 20;

CudaDevice Describe(int ordinal, const cudaDeviceProp& properties) {
  return {.ordinal = ordinal,
          .name = Cat("cuda:", ordinal, " (", properties.name, ", sm_", properties.major,
                      properties.minor, ", ", properties.totalGlobalMem >> 30U, " GiB)"),
          .supported = properties.major >= kOldestMajor};
}

absl::StatusOr<cudaDeviceProp> PropertiesOf(int ordinal) {
  cudaDeviceProp properties{};
  if (const cudaError_t error = cudaGetDeviceProperties(&properties, ordinal)) {
    return absl::UnavailableError(Cat("cuda:", ordinal, ": ", cudaGetErrorString(error)));
  }
  return properties;
}

class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(void* memory, size_t size) : memory_(static_cast<std::byte*>(memory)), size_(size) {}

  std::byte* data() const override { return memory_.get(); }
  size_t size() const override { return size_; }
  void Discard() override {}

 private:
  DeviceMemory memory_;
  size_t size_;
};

// Host memory that the device can copy to and from while the host carries on.
class PinnedMemory {
 public:
  std::byte* data() const { return memory_.get(); }
  size_t size() const { return size_; }

  // Loses the contents, so no copy may be in flight. Returns stream.ok().
  bool Reserve(Stream& stream, size_t bytes) {
    if (bytes <= size_) return stream.ok();
    memory_ = nullptr;
    size_ = 0;
    void* memory = nullptr;
    if (!stream.Check(cudaMallocHost(&memory, std::bit_ceil(bytes)), "cudaMallocHost"))
      return false;
    memory_.reset(static_cast<std::byte*>(memory));
    size_ = std::bit_ceil(bytes);
    return true;
  }

 private:
  struct Free {
    void operator()(std::byte* memory) const { cudaFreeHost(memory); }
  };

  std::unique_ptr<std::byte, Free> memory_;
  size_t size_ = 0;
};

// Every call binds the device, since one thread may load a model and another run it.
class GpuBackend final : public Backend {
 public:
  GpuBackend(int ordinal, const cudaDeviceProp& properties, int threads)
      : name_(Describe(ordinal, properties).name), stream_(ordinal, properties), pool_(threads) {}
  ~GpuBackend() override { Synchronize().IgnoreError(); }

  absl::Status Open() {
    TESSERA_RETURN_IF_ERROR(StreamStatus());
    TESSERA_ASSIGN_OR_RETURN(signs_, UploadFloats(*this, RotationSigns()));
    blas_ = BlasGemm::Create(stream_);
    return Synchronize();
  }

  std::string description() const override {
    return blas_ != nullptr ? name_ : Cat(name_, " without cuBLASLt");
  }

  size_t AvailableBytes() const override {
    size_t free = 0;
    size_t total = 0;
    stream_.Bind();
    if (cudaMemGetInfo(&free, &total) != cudaSuccess) return 0;
    return free - std::min(free, kReservedBytes);
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes) override {
    stream_.Bind();
    void* memory = nullptr;
    const cudaError_t error = cudaMalloc(&memory, std::max<size_t>(bytes, 1));
    if (error == cudaSuccess) return std::make_unique<DeviceBuffer>(memory, bytes);
    if (error == cudaErrorMemoryAllocation) {
      return absl::ResourceExhaustedError(
          Cat("cannot allocate ", bytes, " bytes on ", name_, ", which has ", AvailableBytes()));
    }
    stream_.Check(error, "cudaMalloc");
    return StreamStatus();
  }

  // Uploads take turns in one pinned buffer, and wait for the device only when it is full.
  void Upload(std::byte* to, size_t bytes, absl::FunctionRef<void(std::byte*)> fill) override {
    stream_.Bind();
    if (bytes == 0) return;
    if (uploaded_ + bytes > uploads_.size()) {
      Synchronize().IgnoreError();  // The stream keeps it.
      uploads_.Reserve(stream_, std::max(bytes, kFewestUploadBytes));
    }
    if (!stream_.ok()) return;
    std::byte* staged = uploads_.data() + uploaded_;
    uploaded_ += RoundUp(bytes, kUploadAlignment);
    fill(staged);
    Enqueue(to, staged, bytes, cudaMemcpyHostToDevice);
  }

  void Copy(std::byte* to, const std::byte* from, size_t bytes) override {
    stream_.Bind();
    Enqueue(to, from, bytes, cudaMemcpyDeviceToDevice);
  }

  absl::StatusOr<const std::byte*> Download(const std::byte* from, size_t bytes) override {
    stream_.Bind();
    downloads_.Reserve(stream_, bytes);
    Enqueue(downloads_.data(), from, bytes, cudaMemcpyDeviceToHost);
    TESSERA_RETURN_IF_ERROR(Synchronize());
    return downloads_.data();
  }

  absl::Status Synchronize() override {
    stream_.Bind();
    stream_.Check(cudaStreamSynchronize(stream_.handle()), "a kernel or copy");
    uploaded_ = 0;
    return StreamStatus();
  }

  void ParallelFor(int count, absl::FunctionRef<void(int)> task) override {
    pool_.ParallelFor(count, [&](int index, int /*thread*/) { task(index); });
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const Graph& graph, const Node& node) override {
    stream_.Bind();
    absl::StatusOr<std::unique_ptr<Kernel>> kernel =
        PrepareNode({*this, stream_, blas_.get(), Data<float>(signs_)}, graph, node);
    TESSERA_RETURN_IF_ERROR(StreamStatus());
    return kernel;
  }

 private:
  void Enqueue(std::byte* to, const std::byte* from, size_t bytes, cudaMemcpyKind kind) {
    if (bytes == 0 || !stream_.ok()) return;
    stream_.Check(cudaMemcpyAsync(to, from, bytes, kind, stream_.handle()), "cudaMemcpyAsync");
  }

  absl::Status StreamStatus() const {
    if (stream_.ok()) return absl::OkStatus();
    return absl::InternalError(
        Cat(name_, ": ", stream_.failed_call(), " failed: ", cudaGetErrorString(stream_.error())));
  }

  std::string name_;
  mutable Stream stream_;
  ThreadPool pool_;
  PinnedMemory uploads_;
  size_t uploaded_ = 0;  // Bytes of `uploads_` that copies in flight may be reading.
  PinnedMemory downloads_;
  Constant signs_;
  std::unique_ptr<BlasGemm> blas_;
};

}  // namespace

absl::StatusOr<std::vector<CudaDevice>> ListDevices() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return absl::UnavailableError("no NVIDIA driver is installed");
  }
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) {
    return absl::UnavailableError(Cat("the NVIDIA driver supports CUDA ", driver / 1000, ".",
                                      driver % 1000 / 10, ", but this program needs CUDA ",
                                      CUDART_VERSION / 1000));
  }
  if (error != cudaSuccess || count == 0) {
    return absl::UnavailableError(
        cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error));
  }
  std::vector<CudaDevice> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    TESSERA_ASSIGN_OR_RETURN(const cudaDeviceProp properties, PropertiesOf(ordinal));
    devices.push_back(Describe(ordinal, properties));
  }
  return devices;
}

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(int ordinal, int threads) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<CudaDevice> devices, ListDevices());
  if (ordinal < 0 || ordinal >= std::ssize(devices)) {
    return InvalidArgument("there is no cuda:", ordinal,
                           "; the last GPU is cuda:", devices.size() - 1);
  }
  if (!devices[ordinal].supported) {
    return Unsupported(devices[ordinal].name, " is older than sm_", kOldestMajor, "0");
  }
  TESSERA_ASSIGN_OR_RETURN(const cudaDeviceProp properties, PropertiesOf(ordinal));
  const int cores = AvailableCores();
  auto backend = std::make_unique<GpuBackend>(ordinal, properties,
                                              threads > 0 ? std::min(threads, cores) : cores);
  TESSERA_RETURN_IF_ERROR(backend->Open());
  return backend;
}

}  // namespace tessera::gpu
