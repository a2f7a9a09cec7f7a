#include "engine/image/grid_axis.h"

#include <algorithm>

namespace tessera {

GridAxis::GridAxis(int points, int pixels) : fractions(pixels + kSlack), fraction_sums(pixels + 1) {
  const float step = static_cast<float>(points) / static_cast<float>(pixels);
  for (int i = 0; i < pixels; ++i) {
    const float position = std::max(step * (static_cast<float>(i) + 0.5F) - 0.5F, 0.0F);
    const int before = std::min(static_cast<int>(position), points - 1);
    fractions[i] = std::min(position - static_cast<float>(before), 1.0F);
    fraction_sums[i + 1] = fraction_sums[i] + fractions[i];
    if (spans.empty() || spans.back().before != before) {
      spans.push_back({i, i, before, std::min(before + 1, points - 1)});
    }
    ++spans.back().end;
  }
}

}  // namespace tessera
