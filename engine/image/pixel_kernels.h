// Vector loops over 8-bit pixels. The instruction set is chosen at run time and does not change
// the results.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tessera {

enum class FourthChannel : uint8_t {
  kAlpha,  // The pixel is laid over white.
  kBlack,  // CMYK as JPEG stores it, where 255 is no ink.
};

// Four bytes a pixel to three.
void FlattenToRgb(const uint8_t* from, FourthChannel fourth, size_t pixels, uint8_t* to);

// The weights that resample one axis, in fixed point.
struct Taps {
  static constexpr int kFractionBits = 22;

  struct Output {
    int first_source = 0;
    int first_weight = 0;
    int count = 0;
  };
  std::vector<Output> outputs;
  std::vector<int32_t> weights;
};

// Rows of RGB pixels. The filters read up to 48 bytes past the end of a row.
struct PixelRows {
  const uint8_t* data = nullptr;
  size_t stride = 0;
};

// Both write dense rows, and up to 48 bytes past the last.
void FilterHorizontally(PixelRows from, int height, const Taps& taps, uint8_t* to);
void FilterVertically(PixelRows from, int width, const Taps& taps, uint8_t* to);

// Per channel: byte * scale + offset.
struct ChannelTransform {
  std::array<float, 3> scale = {1, 1, 1};
  std::array<float, 3> offset = {};
};

void ConvertToFloats(std::span<const uint8_t> rgb, const ChannelTransform& transform, float* to);

}  // namespace tessera
