// Ways to tell each cell of a grid where it is.
#pragma once

#include "engine/graph/functions.h"

namespace tessera {

// A learned table of `table_grid`, resized to `grid`.
Value ResizedPositions(Builder& builder, LayoutId grid, Matrix table, Extent table_grid,
                       ResizeOp::Filter filter);
// by_row[y] + by_column[x]. The grid must fit the tables.
Value FactorizedPositions(Builder& builder, LayoutId grid, Matrix by_row, Matrix by_column);
// DETR's: waves of y / height in the first half of the channels and of x / width in the second,
// counting from 1, with sines and cosines alternating. `channels` must be a multiple of 4.
Value SinePositions(Builder& builder, LayoutId grid, int channels);

}  // namespace tessera
