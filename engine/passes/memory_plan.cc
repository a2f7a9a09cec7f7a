#include "engine/passes/memory_plan.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "engine/base/status.h"

namespace tessera {
namespace {

bool AliveTogether(const Lifetime& a, const Lifetime& b) {
  return a.first <= b.last && b.first <= a.last;
}

// An op that is its residual's last reader adds to it in place. The result's cache lines then
// need not be fetched just to be overwritten.
void OverwriteResiduals(const Graph& graph, std::vector<Lifetime>& lifetimes) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (!TakesResidual(node.op) || node.inputs.size() < 2) continue;
    const NodeId residual = node.inputs[1].node;
    if (graph.nodes[residual].channels != node.channels ||
        node.inputs[1].channels != node.channels || node.inputs[0].node == residual ||
        lifetimes[residual].last != id) {
      continue;
    }
    Lifetime& own = lifetimes[id];
    own.within = lifetimes[residual].within >= 0 ? lifetimes[residual].within : residual;
    Lifetime& host = lifetimes[own.within];
    host.last = own.last;
    host.bytes = std::max(host.bytes, std::exchange(own.bytes, 0));
  }
}

}  // namespace

int RowStride(const Node& node) {
  return node.type == ElementType::kInt8 ? RoundUp(node.channels, 16) : node.channels;
}

size_t ScalesOffset(const Node& node, int rows) {
  return RoundUp(SizeOf(node.type) * RowStride(node) * rows, kValueAlignment);
}

std::vector<Lifetime> Lifetimes(const Graph& graph, std::span<const int> rows, int items) {
  const auto end = static_cast<NodeId>(graph.nodes.size());
  std::vector<Lifetime> lifetimes(end);
  for (NodeId id = 0; id < end; ++id) {
    const Node& node = graph.nodes[id];
    size_t bytes = ScalesOffset(node, rows[node.layout]);
    if (node.type == ElementType::kInt8) {
      bytes += sizeof(float) * (static_cast<size_t>(rows[node.layout]) + items);
    }
    if (node.notes_maxima) bytes += sizeof(float) * items;
    // Inputs are all written before the first node runs.
    const bool input = std::holds_alternative<InputOp>(node.op);
    lifetimes[id] = {RoundUp(bytes, kValueAlignment), input ? 0 : id, id};
    for (const Operand& operand : node.inputs) lifetimes[operand.node].last = id;
  }
  for (const Operand& output : graph.outputs) lifetimes[output.node].last = end;
  OverwriteResiduals(graph, lifetimes);
  return lifetimes;
}

MemoryPlan PlanMemory(std::span<const Lifetime> lifetimes) {
  std::vector<size_t> by_size(lifetimes.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::stable_sort(by_size, std::greater(), [&](size_t i) { return lifetimes[i].bytes; });

  MemoryPlan plan{.offsets = std::vector<size_t>(lifetimes.size())};
  const auto offset_of = [&](size_t i) { return plan.offsets[i]; };
  std::vector<size_t> by_offset;
  for (const size_t value : by_size) {
    const size_t bytes = lifetimes[value].bytes;
    constexpr size_t kNoGap = std::numeric_limits<size_t>::max();
    size_t tightest = kNoGap;
    size_t free_from = 0;
    for (const size_t other : by_offset) {
      if (!AliveTogether(lifetimes[value], lifetimes[other])) continue;
      if (offset_of(other) >= free_from + bytes && offset_of(other) - free_from < tightest) {
        tightest = offset_of(other) - free_from;
        plan.offsets[value] = free_from;
      }
      free_from = std::max(free_from, offset_of(other) + lifetimes[other].bytes);
    }
    if (tightest == kNoGap) plan.offsets[value] = free_from;
    by_offset.insert(std::ranges::upper_bound(by_offset, offset_of(value), {}, offset_of), value);
    plan.bytes = std::max(plan.bytes, offset_of(value) + bytes);
  }
  for (size_t value = 0; value < lifetimes.size(); ++value) {
    if (lifetimes[value].within >= 0) plan.offsets[value] = offset_of(lifetimes[value].within);
  }
  TESSERA_CHECK(!HasOverlap(lifetimes, plan));
  return plan;
}

bool HasOverlap(std::span<const Lifetime> lifetimes, const MemoryPlan& plan) {
  for (size_t a = 0; a < lifetimes.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      if (AliveTogether(lifetimes[a], lifetimes[b]) &&
          std::max(plan.offsets[a], plan.offsets[b]) <
              std::min(plan.offsets[a] + lifetimes[a].bytes,
                       plan.offsets[b] + lifetimes[b].bytes)) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace tessera
