#include "engine/devices/devices.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/devices/self_test.h"

namespace tessera {
namespace {

// The N of "cuda:N".
std::optional<int> Ordinal(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  name.remove_prefix(kPrefix.size());
  int ordinal = 0;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), ordinal);
  if (error != std::errc() || end != name.end() || ordinal < 0) return std::nullopt;
  return ordinal;
}

absl::StatusOr<int> FirstSupported(const GpuSource& gpus) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<CudaDevice> devices, gpus.list());
  const auto found = std::ranges::find_if(devices, &CudaDevice::supported);
  if (found == devices.end()) return Unsupported(devices.front().name, " is older than sm_80");
  return found->ordinal;
}

absl::StatusOr<OpenedDevice> OpenCpu(int threads, std::string_view why) {
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, MakeCpuBackend({.threads = threads}));
  std::string choice = Cat("Using ", backend->description(), ", ", why, ".");
  return OpenedDevice{std::move(backend), std::move(choice)};
}

absl::StatusOr<OpenedDevice> OpenGpu(const GpuSource& gpus, const absl::StatusOr<int>& ordinal,
                                     int threads, std::string_view why) {
  TESSERA_RETURN_IF_ERROR(ordinal.status());
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, gpus.open(*ordinal, threads));
  TESSERA_RETURN_IF_ERROR(SelfTest(*backend).status());
  std::string choice =
      Cat("Using ", backend->description(), ", ", why, "; it passed its self-test.");
  return OpenedDevice{std::move(backend), std::move(choice)};
}

}  // namespace

absl::StatusOr<OpenedDevice> OpenDevice(std::string_view name, int threads) {
  return OpenDevice(name, threads, {CudaDevices, MakeCudaBackend});
}

absl::StatusOr<OpenedDevice> OpenDevice(std::string_view name, int threads, const GpuSource& gpus) {
  if (name == "cpu") return OpenCpu(threads, "as asked");
  const std::optional<int> named = Ordinal(name);
  if (!named && name != "auto" && name != "cuda") {
    return InvalidArgument("the device is '", name, "', but must be auto, cpu, cuda or cuda:N");
  }
  const absl::StatusOr<int> ordinal = named ? *named : FirstSupported(gpus);
  if (name == "auto" && !ordinal.ok()) {
    return OpenCpu(threads, Cat("as there is no GPU to use: ", ordinal.status().message()));
  }
  absl::StatusOr<OpenedDevice> gpu =
      OpenGpu(gpus, ordinal, threads, name == "auto" ? "the first supported GPU" : "as asked");
  if (gpu.ok()) return gpu;
  return absl::Status(gpu.status().code(), Cat("cannot use the GPU: ", gpu.status().message(),
                                               "; pass --device cpu to do without it"));
}

}  // namespace tessera
