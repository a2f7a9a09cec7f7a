#include <bit>
#include <cstring>
#include <functional>
#include <numeric>

#include "engine/weights/checkpoint.h"

namespace tessera {
namespace {

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian");

// Selects by masks, so that loops over it vectorise.
float FromFloat16(uint16_t half) {
  const int32_t magnitude = half & 0x7FFF;
  const int32_t is_subnormal = -static_cast<int32_t>(magnitude < 0x0400);
  const int32_t is_non_finite = -static_cast<int32_t>(magnitude >= 0x7C00);
  const auto subnormal = std::bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const int32_t normal = ((magnitude << 13) + ((127 - 15) << 23)) | (is_non_finite & 0x7F800000);
  const int32_t sign = (half & 0x8000) << 16;
  return std::bit_cast<float>(sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
}

float FromBfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

template <typename Stored, auto convert>
void Convert(const std::byte* data, int64_t first, std::span<float> out) {
  const std::byte* in = data + first * sizeof(Stored);
  for (size_t i = 0; i < out.size(); ++i) {
    Stored value;
    std::memcpy(&value, in + i * sizeof(Stored), sizeof(Stored));
    out[i] = static_cast<float>(convert(value));
  }
}

}  // namespace

int64_t StoredTensor::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

void StoredTensor::Read(int64_t first, std::span<float> out) const {
  TESSERA_CHECK(type != StoredType::kOther && first >= 0 && first + std::ssize(out) <= size());
  if (type == StoredType::kComputed) compute(first, out);
  if (type == StoredType::kFloat64) Convert<double, std::identity{}>(data.get(), first, out);
  if (type == StoredType::kFloat32) Convert<float, std::identity{}>(data.get(), first, out);
  if (type == StoredType::kFloat16) Convert<uint16_t, FromFloat16>(data.get(), first, out);
  if (type == StoredType::kBfloat16) Convert<uint16_t, FromBfloat16>(data.get(), first, out);
}

}  // namespace tessera
