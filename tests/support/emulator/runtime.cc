// The CUDA runtime: one GPU's memory and streams.
#include "tests/support/emulator/runtime.h"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "tests/support/emulator/block.h"
#include "tests/support/emulator/memory.h"

struct emulated_cuda::EmulatedStream {
  std::vector<std::function<std::string()>> queue;
  std::string fault;  // Stays for good, as on a GPU.
};

namespace tessera::emulator {
namespace {

constexpr size_t kAllocationAlignment = 256;
constexpr size_t kDefaultSharedBytes = 48 << 10;
constexpr unsigned kMostBlocksInYOrZ = 65535;
// Poisoning all of a large pool would take longer than the test that uses it.
constexpr size_t kMostPoisonedBytes = 2 << 20;

class Heap {
 public:
  void* Allocate(size_t bytes, bool accessible) {
    auto memory = std::make_unique<GuardedMemory>(bytes, kAllocationAlignment);
    std::byte* data = memory->data();
    std::memset(data, kPoison, std::min(bytes, kMostPoisonedBytes));
    memory->SetAccessible(accessible);
    allocations_[data] = std::move(memory);
    used_ += bytes;
    ++counts.allocations;
    return data;
  }

  cudaError_t Free(void* data) {
    const auto found = allocations_.find(data);
    if (found == allocations_.end()) return cudaErrorInvalidValue;
    used_ -= found->second->size();
    allocations_.erase(found);
    return cudaSuccess;
  }

  bool Contains(const void* first, size_t bytes) const {
    const auto after = allocations_.upper_bound(first);
    return after != allocations_.begin() && std::prev(after)->second->Contains(first, bytes);
  }
  bool Intact() const {
    return std::ranges::all_of(allocations_,
                               [](const auto& entry) { return entry.second->Intact(); });
  }
  void SetAccessible(bool accessible) const {
    for (const auto& [data, memory] : allocations_) memory->SetAccessible(accessible);
  }
  size_t used() const { return used_; }

 private:
  std::map<const void*, std::unique_ptr<GuardedMemory>> allocations_;
  size_t used_ = 0;
};

struct Gpu {
  void Drain(EmulatedStream& stream) const {
    if (stream.queue.empty()) return;
    device.SetAccessible(true);
    for (const auto& work : std::exchange(stream.queue, {})) {
      if (stream.fault.empty()) stream.fault = work();
    }
    if (stream.fault.empty() && !device.Intact()) stream.fault = "write past the end of a buffer";
    device.SetAccessible(false);
  }
  void DrainAll() const {
    for (const auto& stream : streams) Drain(*stream);
  }
  size_t FreeBytes() const {
    return settings.memory_bytes - std::min(device.used(), settings.memory_bytes);
  }

  std::mutex mutex;  // Guards the rest, and the running of blocks.
  Heap device;
  Heap pinned;
  std::vector<std::unique_ptr<EmulatedStream>> streams;
  std::map<const void*, size_t> allowed_shared_bytes;
};

// The GPU, for as long as this lives.
class Locked {
 public:
  Gpu* operator->() const { return &Instance(); }

 private:
  static Gpu& Instance() {
    static Gpu& instance = *new Gpu;  // Never destroyed, so that it outlives static back ends.
    return instance;
  }

  std::scoped_lock<std::mutex> lock_{Instance().mutex};
};

thread_local std::string latest_fault;

}  // namespace

void Enqueue(cudaStream_t stream, std::function<std::string()> work) {
  const Locked locked;
  stream->queue.push_back(std::move(work));
}

bool OnDevice(const void* first, size_t bytes) { return Locked()->device.Contains(first, bytes); }

cudaError_t AllowSharedBytes(const void* kernel, int bytes) {
  if (bytes > kMostSharedBytes) return cudaErrorInvalidValue;
  Locked()->allowed_shared_bytes[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t Launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> thread) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  const size_t threads = size_t{block.x} * block.y * block.z;
  if (threads == 0 || threads > kMostThreads || std::min({grid.x, grid.y, grid.z}) == 0 ||
      grid.x > INT32_MAX || std::max(grid.y, grid.z) > kMostBlocksInYOrZ) {
    return cudaErrorInvalidConfiguration;
  }
  const Locked locked;
  if (config.dynamicSmemBytes >
      std::max(kDefaultSharedBytes, locked->allowed_shared_bytes[kernel])) {
    return cudaErrorInvalidValue;
  }
  constexpr Order kOrders[] = {Order::kForward, Order::kReverse, Order::kShuffled};
  const Order order =
      settings.order == Order::kVarying ? kOrders[counts.launches % 3] : settings.order;
  ++counts.launches;
  config.stream->queue.emplace_back(
      [config, order, thread = std::move(thread)] { return RunGrid(config, order, thread); });
  return cudaSuccess;
}

}  // namespace tessera::emulator

inline namespace emulated_cuda {

namespace emulator = tessera::emulator;
using emulator::Locked;

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorLaunchFailure:
      return emulator::latest_fault.c_str();
    default:
      return "invalid argument";
  }
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  const emulator::Settings& settings = emulator::settings;
  *properties = {.name = "emulated",
                 .totalGlobalMem = settings.memory_bytes,
                 .major = settings.major,
                 .minor = 0,
                 .multiProcessorCount = settings.multiprocessors,
                 .l2CacheSize = settings.l2_bytes};
  return cudaSetDevice(ordinal);
}

cudaError_t cudaSetDevice(int ordinal) {
  return ordinal == 0 ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = Locked()->FreeBytes();
  *total = emulator::settings.memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const Locked locked;
  if (bytes > locked->FreeBytes()) return cudaErrorMemoryAllocation;
  *memory = locked->device.Allocate(bytes, /*accessible=*/false);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  *memory = Locked()->pinned.Allocate(bytes, /*accessible=*/true);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const Locked locked;
  locked->DrainAll();
  return locked->device.Free(memory);
}

cudaError_t cudaFreeHost(void* memory) { return Locked()->pinned.Free(memory); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = Locked()->streams.emplace_back(std::make_unique<EmulatedStream>()).get();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Locked locked;
  locked->Drain(*stream);
  std::erase_if(locked->streams, [&](const auto& other) { return other.get() == stream; });
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Locked locked;
  locked->Drain(*stream);
  if (stream->fault.empty()) return cudaSuccess;
  emulator::latest_fault = stream->fault;
  return cudaErrorLaunchFailure;
}

// The host's side must be pinned, since a copy from other memory would wait for the stream.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Locked locked;
  const auto& source = kind == cudaMemcpyHostToDevice ? locked->pinned : locked->device;
  const auto& target = kind == cudaMemcpyDeviceToHost ? locked->pinned : locked->device;
  if (!source.Contains(from, bytes) || !target.Contains(to, bytes)) return cudaErrorInvalidValue;
  stream->queue.emplace_back([=] {
    std::memcpy(to, from, bytes);
    return std::string();
  });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  if (!emulator::OnDevice(to, bytes)) return cudaErrorInvalidValue;
  emulator::Enqueue(stream, [=] {
    std::memset(to, value, bytes);
    return std::string();
  });
  return cudaSuccess;
}

}  // namespace emulated_cuda
