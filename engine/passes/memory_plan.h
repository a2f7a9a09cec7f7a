// Places the results of a graph in one arena, so that those never alive together share memory.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/graph/graph.h"

namespace tessera {

inline constexpr size_t kValueAlignment = 256;

struct Lifetime {
  size_t bytes = 0;
  NodeId first = 0;
  NodeId last = 0;     // Inclusive.
  NodeId within = -1;  // If set, it has no bytes of its own, but overwrites this earlier value.
};

struct MemoryPlan {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

// Elements from one row of the node's result to the next.
int RowStride(const Node& node);
// Where a result keeps its scales or maxima, counted from its start.
size_t ScalesOffset(const Node& node, int rows);

// One per node, given each layout's most rows and the most items.
std::vector<Lifetime> Lifetimes(const Graph& graph, std::span<const int> rows, int items);

// Greedy by Size (Pisarchyk and Lee, 2020): the largest first, each in the tightest gap.
MemoryPlan PlanMemory(std::span<const Lifetime> lifetimes);

// Whether two values that are alive together share a byte.
bool HasOverlap(std::span<const Lifetime> lifetimes, const MemoryPlan& plan);

}  // namespace tessera
