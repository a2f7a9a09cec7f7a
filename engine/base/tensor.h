#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace tessera {

enum class ElementType : uint8_t { kFloat32, kInt32, kInt8 };

constexpr size_t SizeOf(ElementType type) { return type == ElementType::kInt8 ? 1 : 4; }

// The rows of one item: a grid in row-major order. A sequence has height 1.
struct Extent {
  int32_t height = 1;
  int32_t width = 0;

  constexpr int rows() const { return height * width; }
  bool operator==(const Extent&) const = default;
};

// One item's dense [rows, channels] values on the host. Copies share their storage.
class HostTensor {
 public:
  HostTensor() = default;
  // The values are left uninitialised.
  HostTensor(ElementType type, Extent extent, int channels);
  static HostTensor OfFloats(std::span<const float> values, Extent extent, int channels);
  // A sequence with one channel, such as token ids.
  static HostTensor OfInts(std::span<const int32_t> values);

  ElementType type() const { return type_; }
  Extent extent() const { return extent_; }
  int rows() const { return extent_.rows(); }
  int channels() const { return channels_; }
  size_t size() const { return static_cast<size_t>(rows()) * channels_; }

  void* data() const { return storage_.get(); }
  std::span<float> floats() const { return {static_cast<float*>(data()), size()}; }
  std::span<int32_t> ints() const { return {static_cast<int32_t*>(data()), size()}; }
  std::span<float> row(int index) const {
    return floats().subspan(static_cast<size_t>(index) * channels_, channels_);
  }

 private:
  ElementType type_ = ElementType::kFloat32;
  Extent extent_;
  int channels_ = 0;
  std::shared_ptr<std::byte[]> storage_;
};

}  // namespace tessera
