#include "engine/image/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "engine/image/pixel_kernels.h"

namespace tessera {
namespace {

double Sinc(double x) {
  const double angle = x * std::numbers::pi;
  return x == 0 ? 1 : std::sin(angle) / angle;
}

double Support(Filter filter) {
  if (filter == Filter::kLanczos) return 3;
  if (filter == Filter::kBicubic) return 2;
  return filter == Filter::kBox ? 0.5 : 1;
}

double Weight(Filter filter, double x) {
  if (filter == Filter::kBox) return x > -0.5 && x <= 0.5 ? 1 : 0;
  x = std::abs(x);
  if (x >= Support(filter)) return 0;
  switch (filter) {
    case Filter::kLanczos:
      return Sinc(x) * Sinc(x / 3);
    case Filter::kBicubic:  // Keys' cubic with a = -0.5.
      return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
    case Filter::kHamming:  // Pillow has these two constants in single precision.
      return x == 0 ? 1 : Sinc(x) * (0.54F + 0.46F * std::cos(x * std::numbers::pi));
    default:
      return 1 - x;
  }
}

// Outputs [begin, end) of an axis that goes from `from` to `to` pixels.
struct Axis {
  int from = 0;
  int to = 0;
  int begin = 0;
  int end = 0;
};

Taps NearestTaps(Axis axis) {
  Taps taps{.weights = {1 << Taps::kFractionBits}};
  const double step = static_cast<double>(axis.from) / axis.to;
  double centre = step / 2;  // Summed and not multiplied, to round as Pillow does.
  for (int i = 0; i < axis.end; ++i, centre += step) {
    if (i < axis.begin) continue;
    taps.outputs.push_back({std::min(static_cast<int>(centre), axis.from - 1), 0, 1});
  }
  return taps;
}

Taps MakeTaps(Axis axis, Filter filter) {
  if (filter == Filter::kNearest || axis.from == axis.to) return NearestTaps(axis);
  const double step = static_cast<double>(axis.from) / axis.to;
  const double stretch = std::max(step, 1.0);  // Shrinking widens the filter, against aliasing.
  const double reach = Support(filter) * stretch;
  Taps taps;
  std::vector<double> weights;
  for (int i = axis.begin; i < axis.end; ++i) {
    const double centre = (i + 0.5) * step;
    // NOLINTBEGIN(bugprone-incorrect-roundings): it has to be Pillow's rounding.
    const int first = std::max(static_cast<int>(centre - reach + 0.5), 0);
    const int end = std::min(static_cast<int>(centre + reach + 0.5), axis.from);
    // NOLINTEND(bugprone-incorrect-roundings)
    weights.clear();
    double total = 0;
    for (int source = first; source < end; ++source) {
      total += weights.emplace_back(Weight(filter, (source - centre + 0.5) * (1 / stretch)));
    }
    taps.outputs.push_back({first, static_cast<int>(taps.weights.size()), end - first});
    for (const double weight : weights) {
      const double fixed = total == 0 ? 0 : weight / total * (1 << Taps::kFractionBits);
      taps.weights.push_back(static_cast<int32_t>(fixed + std::copysign(0.5, fixed)));
    }
  }
  return taps;
}

struct SourceRange {
  int first = 0;
  int count = 0;
};

// Makes the taps count from the first source pixel that they read.
SourceRange Rebase(Taps& taps) {
  const int first = taps.outputs.front().first_source;
  for (Taps::Output& output : taps.outputs) output.first_source -= first;
  return {first, taps.outputs.back().first_source + taps.outputs.back().count};
}

Image ResizeInside(const Image& image, Axis x, Axis y, Filter filter) {
  Taps across = MakeTaps(x, filter);
  Taps down = MakeTaps(y, filter);
  const SourceRange columns = Rebase(across);
  const SourceRange rows = Rebase(down);
  const PixelRows source{image.at(columns.first, rows.first), image.stride()};
  Image result({x.end - x.begin, y.end - y.begin});

  // Bytes are rounded between the passes, so their order shows in the result. This is Pillow's.
  if (y.from - y.to > std::max(0, 2 * (x.from - x.to))) {
    Image between({columns.count, result.height()});
    FilterVertically(source, columns.count, down, between.row(0));
    FilterHorizontally({between.row(0), between.stride()}, result.height(), across, result.row(0));
  } else {
    Image between({result.width(), rows.count});
    FilterHorizontally(source, rows.count, across, between.row(0));
    FilterVertically({between.row(0), between.stride()}, result.width(), down, result.row(0));
  }
  return result;
}

}  // namespace

Image Resize(const Image& image, ImageSize size, Filter filter, Region window) {
  const Axis x{image.width(), size.width, std::max(window.left, 0),
               std::min(window.left + window.size.width, size.width)};
  const Axis y{image.height(), size.height, std::max(window.top, 0),
               std::min(window.top + window.size.height, size.height)};
  Image inside = ResizeInside(image, x, y, filter);
  if (inside.size() == window.size) return inside;

  Image padded(window.size);
  std::memset(padded.row(0), 0, padded.samples().size());
  for (int row = 0; row < inside.height(); ++row) {
    std::memcpy(padded.at(x.begin - window.left, y.begin - window.top + row), inside.row(row),
                inside.stride());
  }
  return padded;
}

}  // namespace tessera
