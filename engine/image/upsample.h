// From a segmenter's coarse grid of values, [height * width, channels], to a full-size mask.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/base/tensor.h"
#include "engine/image/image.h"

namespace tessera {

bool AllFinite(const HostTensor& values);
// The softmax of each row.
HostTensor Softmax(const HostTensor& logits);
HostTensor Sigmoid(const HostTensor& logits);

enum class Values : uint8_t { kPlain, kLogits };

// What one channel won.
struct Territory {
  int64_t area = 0;
  double probability = 0;  // Summed over the area.
};

// Resizes every channel to the mask's size, bilinearly with half-pixel centres as PyTorch does, and
// writes for each pixel 1 + the first channel that is largest there. The resized channels are never
// stored, and only those that can win between four grid points are computed. For logits, a
// territory also sums their softmax, resized alike. Returns a territory per channel.
std::vector<Territory> UpsampleArgmax(const HostTensor& values, Values kind, Mask& mask);

}  // namespace tessera
