#include "engine/layers/activations.h"

#include <utility>

namespace tessera {

std::optional<Activation> ActivationNamed(std::string_view name) {
  static constexpr std::pair<std::string_view, Activation> kNames[] = {
      {"gelu", Activation::kGelu},
      {"gelu_python", Activation::kGelu},
      {"gelu_accurate", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh},
      {"gelu_new", Activation::kGeluTanh},
      {"gelu_python_tanh", Activation::kGeluTanh},
      {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"linear", Activation::kNone},
      {"relu", Activation::kRelu},
      {"sigmoid", Activation::kSigmoid},
      {"silu", Activation::kSilu},
      {"swish", Activation::kSilu},
      {"tanh", Activation::kTanh},
  };
  for (const auto& [known, activation] : kNames) {
    if (known == name) return activation;
  }
  return std::nullopt;
}

Activation ReadActivation(const Config& config, std::string_view key, std::string_view fallback) {
  const std::optional<Activation> activation = ActivationNamed(config.String(key, fallback));
  if (!activation) config.Refuse(key);
  return activation.value_or(Activation::kNone);
}

}  // namespace tessera
