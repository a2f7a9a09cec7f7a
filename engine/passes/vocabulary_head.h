#pragma once

#include "engine/base/tensor.h"
#include "engine/graph/graph.h"

namespace tessera {

// The graph (hidden rows) -> logits. Given `sample`, the hidden rows of some ordinary text, it is
// balanced for int8: the mean vocabulary row is applied apart in float, and each channel's
// magnitude is split evenly between activations and weights. The logits are the same either way.
Graph VocabularyHeadGraph(const LinearOp& head, const HostTensor* sample);

}  // namespace tessera
