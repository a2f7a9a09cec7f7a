// Seeded operands and comparisons for tests of graphs.
#pragma once

#include <functional>
#include <random>
#include <vector>

#include "engine/graph/functions.h"
#include "gtest/gtest.h"

namespace tessera::testing {

// Values are uniform in [-amplitude, amplitude].
class RandomValues {
 public:
  explicit RandomValues(unsigned seed = 7) : engine_(seed) {}

  int Int(int lowest, int highest);
  std::vector<float> Vector(size_t size, float amplitude = 1);
  HostTensor Tensor(Extent extent, int channels, float amplitude = 1);
  // Scaled so that outputs are about as large as inputs.
  LinearOp Layer(int outputs, int inputs);
  NormOp Norm(int channels);

 private:
  std::mt19937 engine_;
};

// The graph of `function` on one float input.
Graph GraphOf(int channels, const std::function<Value(Value)>& function);

// Whether no value is further off than `tolerance` times the largest expected magnitude.
::testing::AssertionResult IsNear(const HostTensor& actual, const HostTensor& expected,
                                  float tolerance);
::testing::AssertionResult HasSameBits(const HostTensor& actual, const HostTensor& expected);

}  // namespace tessera::testing
