#pragma once

#include <span>
#include <vector>

#include "engine/runtime/runner.h"

namespace tessera {

// What a graph asks of one item, and what that item costs. Thread-safe. The graph must outlive it.
class ItemRules {
 public:
  explicit ItemRules(const Graph& graph);

  // Writes the item's extent in each layout, after checking that its inputs fit together.
  absl::Status Resolve(std::span<const InputRows> inputs, std::span<Extent> extents) const;
  // Checks an item's values for an int32 input node against everything that they index.
  absl::Status CheckIndices(NodeId input, std::span<const int32_t> indices,
                            std::span<const Extent> extents) const;
  // Both of the above, for an item at the start of its sequence.
  absl::Status Check(std::span<const InputRows> inputs) const;

  double Cost(std::span<const InputRows> inputs) const;
  size_t LargestValueBytes(std::span<const InputRows> inputs) const;

 private:
  const Graph& graph_;
  std::vector<NodeId> indexers_;     // The Embed and Gather nodes.
  std::vector<NodeId> attentions_;   // Those without a cache.
  std::vector<double> row_costs_;    // By layout.
  std::vector<size_t> widest_rows_;  // By layout, in bytes.
};

}  // namespace tessera
