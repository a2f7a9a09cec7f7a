// From pixels to the rows of a vision model.
#pragma once

#include <string_view>
#include <vector>

#include "engine/graph/functions.h"
#include "engine/weights/config.h"

namespace tessera {

inline constexpr int kPixelChannels = 3;
// Far above any real patch or kernel, and small enough that no size derived from one overflows.
inline constexpr int kMaxWindowSize = 256;

// Declares the graph's input. A config that asks for anything but RGB is refused.
Value Pixels(Builder& builder, const Config& config, std::string_view key = "num_channels");

// `count` numbers, each from 1 to `limit`.
// Anything else is refused in `config`, and reads as ones.
std::vector<int> ReadSizes(const Config& config, std::string_view key, std::vector<int> fallback,
                           size_t count, int limit);
// A height and a width, or one number for both.
Extent ReadExtent(const Config& config, std::string_view key, int fallback, int limit);
// The side of a square patch.
int ReadPatchSize(const Config& config, int fallback);

// One row per whole patch, in the order (y, x, channel).
Value Patches(Value x, int size);
// PyTorch's convolution with a stride equal to its size. As a linear map of patches it gets one
// int8 scale per patch, where a convolution gets one per image.
Value PatchEmbedding(const Scope& s, Value x, int size);

}  // namespace tessera
