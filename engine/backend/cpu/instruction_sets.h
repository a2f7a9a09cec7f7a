// The entry to each compiled copy of simd/.
#pragma once

#include "engine/backend/cpu/context.h"

namespace tessera::cpu {

using PrepareFunction = PreparedKernel(Context& context, const Graph& graph, const Node& node);

namespace avx512vnni {
PrepareFunction PrepareNode;
}
namespace avx2 {
PrepareFunction PrepareNode;
}
namespace portable {
PrepareFunction PrepareNode;
}

}  // namespace tessera::cpu
