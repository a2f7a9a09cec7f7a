#include "engine/layers/grid_positions.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace tessera {
namespace {

void WriteRowNumbers(const ItemContext& item, std::span<int32_t> out) {
  const auto [height, width] = item.extent;
  for (int y = 0; y < height; ++y) std::fill_n(out.data() + y * width, width, y);
}

void WriteColumnNumbers(const ItemContext& item, std::span<int32_t> out) {
  const auto [height, width] = item.extent;
  for (int y = 0; y < height; ++y) {
    std::iota(out.data() + y * width, out.data() + (y + 1) * width, 0);
  }
}

// [cells, channels] for one axis.
std::vector<float> Waves(int cells, int channels) {
  constexpr double kTemperature = 10000;
  std::vector<float> waves(static_cast<size_t>(cells) * channels);
  for (int c = 0; c < channels; c += 2) {
    const double period = (cells + 1e-6) * std::pow(kTemperature, 1.0 * c / channels);
    for (int i = 0; i < cells; ++i) {
      const auto angle = static_cast<float>(2 * std::numbers::pi * (i + 1) / period);
      waves[i * channels + c] = std::sin(angle);
      waves[i * channels + c + 1] = std::cos(angle);
    }
  }
  return waves;
}

}  // namespace

Value ResizedPositions(Builder& builder, LayoutId grid, Matrix table, Extent table_grid,
                       ResizeOp::Filter filter) {
  return Resize(Constant(builder, std::move(table), table_grid), grid, filter);
}

Value FactorizedPositions(Builder& builder, LayoutId grid, Matrix by_row, Matrix by_column) {
  const Value rows = Embed(std::move(by_row), builder.ComputedInts(grid, WriteRowNumbers));
  return rows + Embed(std::move(by_column), builder.ComputedInts(grid, WriteColumnNumbers));
}

Value SinePositions(Builder& builder, LayoutId grid, int channels) {
  if (channels % 4 != 0) {
    builder.Fail(InvalidArgument("sine positions need a multiple of 4 channels, not ", channels));
  }
  const auto write = [half = channels / 2](const ItemContext& item, std::span<float> rows) {
    const std::vector<float> down = Waves(item.extent.height, half);
    const std::vector<float> across = Waves(item.extent.width, half);
    float* out = rows.data();
    for (int y = 0; y < item.extent.height; ++y) {
      for (int x = 0; x < item.extent.width; ++x) {
        out = std::copy_n(down.data() + y * half, half, out);
        out = std::copy_n(across.data() + x * half, half, out);
      }
    }
  };
  return builder.ComputedFloats(grid, channels, write);
}

}  // namespace tessera
