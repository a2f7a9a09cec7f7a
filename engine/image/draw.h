// Paints results on the picture they came from. Both calls take an encoded image and give a PNG
// file of the upright picture.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/base/status.h"

namespace tessera {

struct DrawnBox {
  float x_min = 0;
  float y_min = 0;
  float x_max = 0;
  float y_max = 0;
  int label_id = 0;  // Chooses the colour.
  std::string caption;
};

struct DrawnSegment {
  int segment_id = 0;
  std::string caption;
};

// Where captions overlap, the earlier box's is on top.
absl::StatusOr<std::string> DrawBoxes(std::string_view image, std::span<const DrawnBox> boxes);

// `mask` is a 16-bit grey PNG of segment ids. Every segment is tinted and outlined, and those in
// `segments` get their caption.
absl::StatusOr<std::string> DrawSegments(std::string_view image, std::string_view mask,
                                         std::span<const DrawnSegment> segments);

}  // namespace tessera
