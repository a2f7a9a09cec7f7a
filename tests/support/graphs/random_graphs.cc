#include "tests/support/graphs/random_graphs.h"

#include <algorithm>
#include <cmath>

namespace tessera::testing {

int RandomValues::Int(int lowest, int highest) {
  return std::uniform_int_distribution(lowest, highest)(engine_);
}

std::vector<float> RandomValues::Vector(size_t size, float amplitude) {
  std::vector<float> values(size);
  for (float& value : values)
    value = std::uniform_real_distribution(-amplitude, amplitude)(engine_);
  return values;
}

HostTensor RandomValues::Tensor(Extent extent, int channels, float amplitude) {
  return HostTensor::OfFloats(Vector(static_cast<size_t>(extent.rows()) * channels, amplitude),
                              extent, channels);
}

LinearOp RandomValues::Layer(int outputs, int inputs) {
  const float amplitude = std::sqrt(3.0F / static_cast<float>(inputs));
  return {.weight = {outputs, inputs, Vector(static_cast<size_t>(outputs) * inputs, amplitude)},
          .bias = Vector(outputs)};
}

NormOp RandomValues::Norm(int channels) {
  return {.epsilon = 1e-5F, .gain = Vector(channels, 2), .bias = Vector(channels)};
}

Graph GraphOf(int channels, const std::function<Value(Value)>& function) {
  Builder builder;
  return builder.Finish({function(builder.Input(ElementType::kFloat32, channels))}).value();
}

::testing::AssertionResult IsNear(const HostTensor& actual, const HostTensor& expected,
                                  float tolerance) {
  if (actual.extent() != expected.extent() || actual.channels() != expected.channels()) {
    return ::testing::AssertionFailure() << "the shapes differ";
  }
  float magnitude = 0;
  for (const float value : expected.floats()) magnitude = std::max(magnitude, std::abs(value));
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::abs(actual.floats()[i] - expected.floats()[i]) <= tolerance * magnitude) continue;
    return ::testing::AssertionFailure()
           << "row " << i / expected.channels() << " of " << expected.rows() << ", channel "
           << i % expected.channels() << " of " << expected.channels() << " is "
           << actual.floats()[i] << ", not " << expected.floats()[i];
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult HasSameBits(const HostTensor& actual, const HostTensor& expected) {
  return IsNear(actual, expected, 0);
}

}  // namespace tessera::testing
