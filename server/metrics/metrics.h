#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/scheduler/options.h"

namespace tessera {

// The Prometheus metrics of one server. Label values come from the configuration and from fixed
// sets, never from a request, so their number is bounded. Thread-safe.
class Metrics {
 public:
  // The `model` label of a call that was refused before a model was chosen.
  static constexpr std::string_view kNoModel = "(none)";

  Metrics();
  ~Metrics();

  // Starts the model's series at zero. The observer must not outlive this object.
  std::unique_ptr<ModelObserver> AddModel(std::string_view model, std::string_view task);

  void CountCall(std::string_view model, std::string_view task, absl::StatusCode code,
                 absl::Duration duration);
  void CountTokens(std::string_view model, int prompt, int completion);

  // In Prometheus's text format.
  std::string Text() const;

 private:
  struct Families;
  class Observer;

  std::unique_ptr<Families> families_;
};

}  // namespace tessera
