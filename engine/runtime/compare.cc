#include "engine/runtime/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tessera {
namespace {

// A run that advances one node at a time, with pages of its own.
struct SteppedRun {
  std::unique_ptr<Runner> runner;
  std::unique_ptr<Buffer> pool;
};

// How many positions of `cache` the graph writes for an item with these inputs.
int PositionsWritten(const Graph& graph, int cache, std::span<const HostTensor> inputs) {
  std::vector<Extent> given;
  for (const HostTensor& input : inputs) given.push_back(input.extent());
  std::vector<Extent> extents(graph.layouts.size());
  ResolveExtents(graph.layouts, given, extents);
  for (const Node& node : graph.nodes) {
    const auto* write = std::get_if<KvWriteOp>(&node.op);
    if (write != nullptr && write->slot.cache == cache) return extents[node.layout].rows();
  }
  return 0;
}

absl::StatusOr<SteppedRun> StartRun(const Graph& graph,
                                    std::span<const std::vector<HostTensor>> items,
                                    Backend& backend, const CompileOptions& options) {
  SteppedRun run;
  TESSERA_ASSIGN_OR_RETURN(run.runner, Runner::Create(graph, backend, options));
  std::vector<std::vector<InputRows>> inputs(items.size());
  std::vector<std::array<std::vector<int32_t>, kCaches>> pages(items.size());
  std::vector<BatchItem> batch(items.size());
  size_t pool_bytes = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    inputs[i] = AsInputRows(items[i]);
    TESSERA_RETURN_IF_ERROR(run.runner->Check(inputs[i]));
    batch[i].inputs = inputs[i];
    for (int cache = 0; cache < kCaches; ++cache) {
      const int length = PositionsWritten(graph, cache, items[i]);
      for (int position = 0; position < length; position += kPageTokens) {
        pages[i][cache].push_back(static_cast<int32_t>(pool_bytes / kPageAlignment));
        pool_bytes += run.runner->graph().PageBytes(cache);
      }
      batch[i].caches[cache] = {pages[i][cache], length};
    }
  }
  TESSERA_ASSIGN_OR_RETURN(run.pool, backend.Allocate(std::max(pool_bytes, kPageAlignment)));
  TESSERA_RETURN_IF_ERROR(run.runner->Start(batch, run.pool->data()));
  return run;
}

// Runs the next node and returns its result, or nothing if that is not float32.
absl::StatusOr<std::vector<float>> Step(Runner& runner) {
  const NodeId id = runner.next_node();
  runner.Resume([] { return true; });
  const Node& node = runner.graph().nodes[id];
  if (node.type != ElementType::kFloat32 || node.channels == 0) return std::vector<float>();
  TESSERA_ASSIGN_OR_RETURN(const TensorView view,
                           DownloadView(runner.backend(), runner.DeviceValue(id)));
  return std::vector<float>(view.row<float>(0), view.row<float>(view.rows()));
}

float RelativeError(std::span<const float> expected, std::span<const float> actual) {
  float magnitude = std::numeric_limits<float>::min();
  float error = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const float difference = std::abs(expected[i] - actual[i]);
    if (std::isnan(difference)) return std::numeric_limits<float>::infinity();
    magnitude = std::max(magnitude, std::abs(expected[i]));
    error = std::max(error, difference);
  }
  return error / magnitude;
}

}  // namespace

absl::StatusOr<std::vector<NodeDifference>> CompareBackends(
    const Graph& graph, std::span<const std::vector<HostTensor>> items, Backend& reference,
    Backend& candidate, const CompileOptions& options) {
  TESSERA_ASSIGN_OR_RETURN(const SteppedRun first, StartRun(graph, items, reference, options));
  TESSERA_ASSIGN_OR_RETURN(const SteppedRun second, StartRun(graph, items, candidate, options));
  const std::vector<Node>& nodes = first.runner->graph().nodes;
  std::vector<NodeDifference> differences;
  for (NodeId id = first.runner->next_node(); id < std::ssize(nodes); ++id) {
    TESSERA_ASSIGN_OR_RETURN(const std::vector<float> expected, Step(*first.runner));
    TESSERA_ASSIGN_OR_RETURN(const std::vector<float> actual, Step(*second.runner));
    if (expected.empty()) continue;
    const Node& node = nodes[id];
    differences.push_back(
        {Cat("%", id, " ", OpName(node.op), node.name.empty() ? "" : " ", node.name),
         RelativeError(expected, actual)});
  }
  TESSERA_RETURN_IF_ERROR(candidate.Synchronize());
  return differences;
}

}  // namespace tessera
