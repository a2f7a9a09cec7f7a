// Algebra on linear maps, for models that regroup their weights at load to save work on each input.
#pragma once

#include <vector>

#include "engine/graph/ops.h"

namespace tessera {

// Multiplies column i by factors[i % factors.size()]: in a convolution, each tap of a channel
// alike.
Matrix ScaleColumns(const Matrix& weight, std::vector<float> factors);
// The part of `op` that reads `count` inputs from `first` on. Only the part that starts at 0 keeps
// the bias, so the results of the parts add up to that of `op`.
LinearOp InputSlice(LinearOp op, int first, int count);
// outer(inner(x)) as one map. Needs matching widths, and no activation between the two.
LinearOp Compose(const LinearOp& outer, const LinearOp& inner);

}  // namespace tessera
