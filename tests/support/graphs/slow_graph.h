#pragma once

#include <vector>

#include "engine/base/tensor.h"
#include "engine/graph/graph.h"

namespace tessera::testing {

// The slow, obvious twin of every kernel: runs a graph on one item, summing in double. Caches
// start empty.
std::vector<HostTensor> SlowRun(const Graph& graph, const std::vector<HostTensor>& inputs);

}  // namespace tessera::testing
