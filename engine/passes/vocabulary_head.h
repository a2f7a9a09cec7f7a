#pragma once

#include <span>
#include <vector>

#include "engine/base/tensor.h"
#include "engine/graph/graph.h"

namespace tessera {

// A vocabulary head's mean row, then a factor for each channel that splits its magnitude evenly
// between activations and weights. `sample` is the hidden rows of some ordinary text.
std::vector<float> MeasureHeadBalance(const Matrix& weight, const HostTensor& sample);

// The graph (hidden rows) -> logits. Given a `balance`, it suits int8: the mean row is applied
// apart in float, and the factors move into the weights. The logits are the same either way.
Graph VocabularyHeadGraph(const LinearOp& head, std::span<const float> balance = {});

}  // namespace tessera
