#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/tasks/served_model.h"
#include "server/config/config.h"
#include "server/metrics/metrics.h"
#include "server/registry/model_choice.h"
#include "server/scheduler/scheduler.h"

namespace tessera {

struct LoadedModel {
  std::string name;
  std::string revision;
  std::string device;  // For people.
  Precision precision = Precision::kInt8;
  int max_queue = 0;
  std::unique_ptr<ServedModel> served;
  std::unique_ptr<ModelObserver> observer;
  Scheduler* scheduler = nullptr;
  ModelQueue* queue = nullptr;
};

// The loaded models, and a scheduler for each of their devices. Thread-safe.
class Registry {
 public:
  // Gets a line of news for the log.
  using Report = absl::FunctionRef<void(std::string_view)>;

  // Fetches and loads the models, then reserves the KV pools in what their weights leave.
  // `metrics` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Registry>> Load(const ServerConfig& config,
                                                        Metrics& metrics, Report report);
  ~Registry();
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;

  // In the order of the configuration. The two have the same indices.
  std::span<const LoadedModel> models() const { return models_; }
  std::span<const Candidate> candidates() const { return candidates_; }

  // Ends every call with UNAVAILABLE.
  void Shutdown();

 private:
  struct Device;

  Registry();

  absl::StatusOr<Device*> Open(const std::string& name, const ServerConfig& config, Report report);
  absl::Status Add(const ModelConfig& model, const ResolvedSource& source, Device& device,
                   const ServerConfig& config, Metrics& metrics, Report report);

  std::vector<std::unique_ptr<Device>> devices_;
  std::map<std::string, Device*> devices_by_name_;  // "auto" and "cpu" may be one device.
  std::vector<LoadedModel> models_;
  std::vector<Candidate> candidates_;
};

}  // namespace tessera
