#include "server/registry/registry.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "engine/base/resources.h"
#include "engine/devices/devices.h"

namespace tessera {

struct Registry::Device {
  std::unique_ptr<Backend> backend;
  std::string description;
  std::unique_ptr<Scheduler> scheduler;
  bool decodes = false;
};

Registry::Registry() = default;
Registry::~Registry() { Shutdown(); }

absl::StatusOr<std::unique_ptr<Registry>> Registry::Load(const ServerConfig& config,
                                                         Metrics& metrics, Report report) {
  std::unique_ptr<Registry> registry(new Registry());
  for (const ModelConfig& model : config.models) {
    // The device comes first: its faults should not wait for a download.
    TESSERA_ASSIGN_OR_RETURN(Device * device,
                             registry->Open(model.device.value_or(config.device), config, report));
    const absl::StatusOr<ResolvedSource> source = ResolveSource(model.source, config.hub);
    if (!source.ok() && !model.required) {
      report(Cat("Left out the default model ", model.name, ": ", source.status().message()));
      continue;
    }
    const absl::Time start = SteadyNow();
    const absl::Status added = source.ok()
                                   ? registry->Add(model, *source, *device, config, metrics, report)
                                   : source.status();
    if (!added.ok()) return WithContext(added, Cat("cannot load ", model.name));
    const LoadedModel& loaded = registry->models_.back();
    const ModelInfo& info = loaded.served->info();
    report(Cat("Loaded ", loaded.name, " (", info.architecture, ", ", TaskName(info.tasks.front()),
               ", ", PrecisionName(loaded.precision), ") in ",
               absl::StrFormat("%.1f s", absl::ToDoubleSeconds(SteadyNow() - start))));
  }
  if (registry->models_.empty()) {
    return absl::NotFoundError("no default model could be fetched; name a folder with --model");
  }
  TESSERA_RETURN_IF_ERROR(CheckDefaults(registry->candidates_));

  for (const std::unique_ptr<Device>& device : registry->devices_) {
    if (!device->decodes) continue;
    const absl::StatusOr<size_t> bytes = device->scheduler->ReserveKvCache();
    if (!bytes.ok()) return WithContext(bytes.status(), "cannot reserve the KV pool");
    report(absl::StrFormat("KV pool on %s: %.1f MiB", device->description, *bytes / 1048576.0));
  }
  return registry;
}

void Registry::Shutdown() {
  for (const std::unique_ptr<Device>& device : devices_) device->scheduler->Shutdown();
}

absl::StatusOr<Registry::Device*> Registry::Open(const std::string& name,
                                                 const ServerConfig& config, Report report) {
  Device*& known = devices_by_name_[name];
  if (known != nullptr) return known;
  TESSERA_ASSIGN_OR_RETURN(OpenedDevice opened, OpenDevice(name, config.threads));
  const std::string description = opened.backend->description();
  for (const std::unique_ptr<Device>& device : devices_) {
    if (device->description == description) return known = device.get();
  }
  report(opened.choice);
  // Workers decode images and tokenize, which a GPU can outrun.
  const int cores = config.threads > 0 ? config.threads : AvailableCores();
  auto scheduler = std::make_unique<Scheduler>(
      *opened.backend, SchedulerOptions{.workers = std::clamp(cores / 2, 2, 16),
                                        .kv_cache_bytes = config.kv_cache_bytes,
                                        .prefix_cache_bytes = config.prefix_cache_bytes,
                                        .max_draft_tokens = config.max_draft_tokens});
  devices_.push_back(std::make_unique<Device>(
      Device{std::move(opened.backend), description, std::move(scheduler)}));
  return known = devices_.back().get();
}

absl::Status Registry::Add(const ModelConfig& model, const ResolvedSource& source, Device& device,
                           const ServerConfig& config, Metrics& metrics, Report report) {
  LoadedModel loaded{.name = model.name,
                     .revision = source.revision,
                     .device = device.description,
                     .precision = model.precision.value_or(config.precision),
                     .max_queue = model.max_queue.value_or(config.max_queue),
                     .scheduler = device.scheduler.get()};
  const LoadOptions options{
      .compile = {.precision = loaded.precision},
      .max_context = model.max_context,
      .labels = model.labels,
      .language_pairs = model.languages,
      .cache_folder = config.weight_cache_dir,
      .cache_bytes = config.weight_cache_bytes,
      .report = [&](std::string_view news) { report(Cat(model.name, ": ", news)); }};
  absl::StatusOr<std::unique_ptr<ServedModel>> served;
  device.scheduler->RunOnDevice(
      [&] { served = LoadModel(source.folder, *device.backend, options); });
  TESSERA_ASSIGN_OR_RETURN(loaded.served, std::move(served));

  const std::vector<Task>& tasks = loaded.served->info().tasks;
  loaded.observer = metrics.AddModel(model.name, TaskName(tasks.front()));
  loaded.queue = &device.scheduler->AddModel(
      {.name = model.name, .max_queue = loaded.max_queue, .observer = loaded.observer.get()});
  device.decodes |= loaded.served->language_parts().has_value();
  candidates_.push_back({.name = model.name, .tasks = tasks, .is_default = model.is_default});
  models_.push_back(std::move(loaded));
  return absl::OkStatus();
}

}  // namespace tessera
