#include "engine/base/tensor.h"

#include <algorithm>

#include "engine/base/status.h"

namespace tessera {

HostTensor::HostTensor(ElementType type, Extent extent, int channels)
    : type_(type),
      extent_(extent),
      channels_(channels),
      storage_(std::make_unique_for_overwrite<std::byte[]>(size() * SizeOf(type))) {}

HostTensor HostTensor::OfFloats(std::span<const float> values, Extent extent, int channels) {
  HostTensor tensor(ElementType::kFloat32, extent, channels);
  TESSERA_CHECK(values.size() == tensor.size());
  std::ranges::copy(values, tensor.floats().begin());
  return tensor;
}

HostTensor HostTensor::OfInts(std::span<const int32_t> values) {
  HostTensor tensor(ElementType::kInt32, {.width = static_cast<int32_t>(values.size())}, 1);
  std::ranges::copy(values, tensor.ints().begin());
  return tensor;
}

}  // namespace tessera
