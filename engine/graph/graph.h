#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "engine/graph/layout.h"
#include "engine/graph/ops.h"
#include "engine/graph/quantization.h"

namespace tessera {

using NodeId = int;

// A run of channels of a node's result. Slicing therefore needs no op and copies nothing.
struct Operand {
  NodeId node = -1;
  int first_channel = 0;
  int channels = 0;

  bool operator==(const Operand&) const = default;
};

// An operation and its one result.
struct Node {
  std::string name;  // The weight scope, where there is one.
  Op op;
  std::vector<Operand> inputs;
  LayoutId layout = 0;
  int channels = 0;
  ElementType type = ElementType::kFloat32;
  Quantization quantization = Quantization::kNone;  // Set if, and only if, `type` is kInt8.
  // The result is about to be rounded by item, so a back end may as well find each item's largest
  // magnitude while it writes it.
  bool notes_maxima = false;
};

// Nodes run in order and read only earlier nodes.
struct Graph {
  std::vector<Layout> layouts;
  std::vector<Node> nodes;
  std::vector<Operand> outputs;
  int inputs = 0;

  Operand Whole(NodeId node) const { return {.node = node, .channels = nodes[node].channels}; }
  const Node& Producer(const Operand& operand) const { return nodes[operand.node]; }
  // The size of a page of kSelfCache or kCrossCache, or 0 if the graph does not use that cache.
  size_t PageBytes(int cache) const;
};

// A model that writes tokens.
struct LanguageGraphs {
  // (source ids) -> no outputs. Writes kCrossCache.
  std::optional<Graph> encoder;
  // (ids, indices of the wanted rows: both int32) -> the final hidden state of the wanted rows.
  Graph decoder;
  // Hidden state to logits. The runtime runs it apart, over bounded groups of rows.
  LinearOp head;
};

// One line per node, for people.
std::string PrintGraph(const Graph& graph);
// For example "Linear".
const char* OpName(const Op& op);

}  // namespace tessera
