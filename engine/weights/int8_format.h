// The file that `tessera quantize` writes, as docs/storage.md defines it. Every release must read
// every earlier version, so nothing here depends on how the engine rounds today.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/weights/checkpoint.h"
#include "engine/weights/config.h"

namespace tessera {

inline constexpr char kInt8File[] = "tessera-int8.safetensors";
inline constexpr char kInt8Format[] = "tessera-int8";
inline constexpr int kInt8Version = 1;

// The tensors that go with a rounded one have its name and one of these suffixes.
inline constexpr char kRowScalesSuffix[] = ":row_scales";
inline constexpr char kColumnScalesSuffix[] = ":column_scales";
inline constexpr char kMeanRowSuffix[] = ":mean_row";
inline constexpr char kRotationSignsTensor[] = ":rotation_signs";

// Refuses a safetensors file whose `metadata` names a later version of the format.
absl::Status CheckInt8Version(const Config& metadata);
// The model's tensors, given those that the file stores. Other formats pass through.
absl::StatusOr<Checkpoint> RestoreInt8Tensors(const Config& metadata, Checkpoint stored);

// Whether the weights came from such a file.
bool HasRoundedTensors(const Checkpoint& weights);

}  // namespace tessera
