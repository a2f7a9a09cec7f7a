// Rotary positions (Su et al., 2021), and the ways in which they are stretched to longer contexts.
#pragma once

#include <cstdint>

#include "engine/graph/builder.h"
#include "engine/weights/config.h"

namespace tessera {

struct RopeConfig {
  enum class Scaling : uint8_t {
    kNone,
    kLinear,   // Every wavelength grows by `factor`.
    kDynamic,  // Dynamic NTK: the base grows with the sequence, once that is past `trained_length`.
    kLlama3,   // Long wavelengths grow by `factor`, short ones stay, and those between blend.
  };

  int head_dim = 2;
  double base = 10000;
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  int trained_length = 1;
  // For kLlama3: the turns within `trained_length` at which the blend starts and ends.
  double low_frequency_turns = 1;
  double high_frequency_turns = 4;
  int max_context = 1;  // The longest sequence that the checkpoint is meant for.
};

// Reads `rope_scaling`, `rope_parameters`, `rope_theta` and `max_position_embeddings`.
RopeConfig ReadRopeConfig(const Config& config, int head_dim);

// What Rope takes for the rows of `layout`. With dynamic scaling, position p uses the length
// max(prompt length, p + 1), so that its angles do not depend on how the sequence is divided.
Value RopeAngles(Builder& builder, LayoutId layout, const RopeConfig& rope);

}  // namespace tessera
