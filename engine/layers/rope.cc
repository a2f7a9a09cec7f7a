#include "engine/layers/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace tessera {
namespace {

using Scaling = RopeConfig::Scaling;
using Frequencies = std::array<float, kMaxHeadDim / 2>;

// Past this, float32 cannot tell neighbouring positions apart.
constexpr double kMaxPositions = 1 << 24;

// Radians per position, in a sequence of `length`.
Frequencies ComputeFrequencies(const RopeConfig& rope, int length) {
  double base = rope.base;
  if (rope.scaling == Scaling::kDynamic && length > rope.trained_length) {
    const double stretch = rope.factor * length / rope.trained_length - (rope.factor - 1);
    base *= std::pow(stretch, rope.head_dim / (rope.head_dim - 2.0));
  }
  Frequencies frequencies{};
  for (int i = 0; i < rope.head_dim / 2; ++i) {
    double frequency = std::pow(base, -2.0 * i / rope.head_dim);
    if (rope.scaling == Scaling::kLinear) frequency /= rope.factor;
    if (rope.scaling == Scaling::kLlama3) {
      const double turns = rope.trained_length * frequency / (2 * std::numbers::pi);
      const double kept = (turns - rope.low_frequency_turns) /
                          (rope.high_frequency_turns - rope.low_frequency_turns);
      frequency = std::lerp(frequency / rope.factor, frequency, std::clamp(kept, 0.0, 1.0));
    }
    frequencies[i] = frequency;
  }
  return frequencies;
}

}  // namespace

RopeConfig ReadRopeConfig(const Config& config, int head_dim) {
  const Config legacy = config.Child("rope_scaling");
  const Config given = legacy.Keys().empty() ? config.Child("rope_parameters") : legacy;
  // Some settings may also stand at the top level.
  const auto holder = [&](std::string_view key) { return given.Has(key) ? given : config; };

  RopeConfig rope{.head_dim = head_dim};
  rope.base = holder("rope_theta").Float("rope_theta", rope.base);
  if (!(rope.base >= 1)) holder("rope_theta").Refuse("rope_theta", "it must be at least 1");
  if (const Config partial = holder("partial_rotary_factor");
      partial.Float("partial_rotary_factor", 1) != 1) {
    partial.Refuse("partial_rotary_factor");
  }

  const std::string_view kind_key = given.Has("rope_type") ? "rope_type" : "type";
  const std::string kind = given.String(kind_key, "default");
  if (kind == "linear") {
    rope.scaling = Scaling::kLinear;
  } else if (kind == "dynamic") {
    rope.scaling = Scaling::kDynamic;
  } else if (kind == "llama3") {
    rope.scaling = Scaling::kLlama3;
  } else if (kind != "default") {
    given.Refuse(kind_key, "the supported kinds are default, linear, dynamic and llama3");
  }
  if (rope.scaling != Scaling::kNone) rope.factor = given.Float("factor");
  if (!(rope.factor >= 1)) given.Refuse("factor", "it must be at least 1");

  // Only llama3's `max_position_embeddings` already counts the stretch.
  rope.trained_length = config.Size("max_position_embeddings", 2048);
  const double stretch = rope.scaling == Scaling::kLlama3 ? 1 : rope.factor;
  rope.max_context = std::clamp(rope.trained_length * stretch, 1.0, kMaxPositions);
  if (rope.scaling == Scaling::kLlama3) {
    constexpr std::string_view kOriginal = "original_max_position_embeddings";
    rope.trained_length = config.Size(kOriginal, given.Size(kOriginal, rope.trained_length));
    rope.low_frequency_turns = given.Float("low_freq_factor");
    rope.high_frequency_turns = given.Float("high_freq_factor");
    if (!(rope.high_frequency_turns > rope.low_frequency_turns)) {
      given.Refuse("high_freq_factor", "it must be above low_freq_factor");
    }
  }
  return rope;
}

Value RopeAngles(Builder& builder, LayoutId layout, const RopeConfig& rope) {
  if (rope.head_dim < 2 || rope.head_dim > kMaxHeadDim || rope.head_dim % 2 != 0) {
    builder.Fail(Unsupported("head_dim is ", rope.head_dim,
                             "; rotary positions need an even one, up to ", kMaxHeadDim));
    return RopeAngles(builder, layout, {});
  }
  const auto compute = [rope, usual = ComputeFrequencies(rope, 0)](const ItemContext& item,
                                                                   std::span<float> angles) {
    const int half = rope.head_dim / 2;
    const int end = item.first_position + item.extent.rows();
    const int prompt_length = item.prompt_length > 0 ? item.prompt_length : end;
    Frequencies frequencies = usual;
    int frequencies_length = rope.trained_length;
    float* row = angles.data();
    for (int position = item.first_position; position < end; ++position, row += rope.head_dim) {
      const int length = std::max(prompt_length, position + 1);
      if (rope.scaling == Scaling::kDynamic && length > frequencies_length) {
        frequencies = ComputeFrequencies(rope, length);
        frequencies_length = length;
      }
      for (int i = 0; i < half; ++i) {
        const float angle = frequencies[i] * static_cast<float>(position);
        row[i] = std::cos(angle);
        row[half + i] = std::sin(angle);
      }
    }
  };
  return builder.ComputedFloats(layout, rope.head_dim, compute);
}

}  // namespace tessera
