#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace tessera {

struct ImageSize {
  int width = 0;
  int height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const ImageSize&) const = default;
};

// Dense rows of pixels, top to bottom.
template <typename Sample, int kChannels>
class Raster {
 public:
  // Vector code may read and overwrite this many samples after the last row.
  static constexpr int kSlack = 64;

  Raster() = default;
  // The pixels are left uninitialised.
  explicit Raster(ImageSize size)
      : size_(size),
        samples_(std::make_unique_for_overwrite<Sample[]>(size.pixels() * kChannels + kSlack)) {}

  ImageSize size() const { return size_; }
  int width() const { return size_.width; }
  int height() const { return size_.height; }
  size_t stride() const { return static_cast<size_t>(size_.width) * kChannels; }

  Sample* row(int y) { return samples_.get() + y * stride(); }
  const Sample* row(int y) const { return samples_.get() + y * stride(); }
  Sample* at(int x, int y) { return row(y) + x * kChannels; }
  const Sample* at(int x, int y) const { return row(y) + x * kChannels; }
  std::span<Sample> samples() { return {row(0), stride() * height()}; }
  std::span<const Sample> samples() const { return {row(0), stride() * height()}; }

 private:
  ImageSize size_;
  std::unique_ptr<Sample[]> samples_;
};

using Image = Raster<uint8_t, 3>;  // Red, green, blue.
using Mask = Raster<uint16_t, 1>;  // Segment ids; 0 is unassigned.

}  // namespace tessera
