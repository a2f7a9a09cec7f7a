#pragma once

#include <vector>

namespace tessera {

// Where the pixels along one axis of a bilinear resize fall between the points of its source grid.
struct GridAxis {
  static constexpr int kSlack = 16;  // A vector may read this far past the last fraction.

  // Pixels [begin, end) lie between the same two grid points.
  struct Span {
    int begin = 0;
    int end = 0;
    int before = 0;
    int after = 0;
  };

  GridAxis(int points, int pixels);

  std::vector<Span> spans;
  std::vector<float> fractions;       // Per pixel, the share of its span's `after`.
  std::vector<double> fraction_sums;  // Of the pixels before each index.
};

}  // namespace tessera
