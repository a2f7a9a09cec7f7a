#include "engine/runtime/item_rules.h"

#include <algorithm>
#include <array>

namespace tessera {
namespace {

constexpr int kMaxInputs = 16;

}  // namespace

ItemRules::ItemRules(const Graph& graph)
    : graph_(graph), row_costs_(graph.layouts.size()), widest_rows_(graph.layouts.size()) {
  TESSERA_CHECK(graph.inputs <= kMaxInputs);
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const LinearOp* linear = LinearOf(node.op);
    row_costs_[node.layout] += node.channels * (linear != nullptr ? linear->weight.columns() : 1.0);
    widest_rows_[node.layout] =
        std::max(widest_rows_[node.layout], SizeOf(node.type) * node.channels);
    if (std::holds_alternative<EmbedOp>(node.op) || std::holds_alternative<GatherOp>(node.op)) {
      indexers_.push_back(static_cast<NodeId>(id));
    } else if (std::holds_alternative<AttentionOp>(node.op) && SlotOf(node.op) == nullptr) {
      attentions_.push_back(static_cast<NodeId>(id));
    }
  }
}

absl::Status ItemRules::Resolve(std::span<const InputRows> inputs,
                                std::span<Extent> extents) const {
  if (std::cmp_not_equal(inputs.size(), graph_.inputs)) {
    return InvalidArgument("the graph takes ", graph_.inputs, " inputs, not ", inputs.size());
  }
  std::array<Extent, kMaxInputs> given;
  std::ranges::transform(inputs, given.begin(), &InputRows::extent);
  ResolveExtents(graph_.layouts, given, extents);

  for (size_t i = 0; i < extents.size(); ++i) {
    if (std::holds_alternative<WindowLayout>(graph_.layouts[i]) && extents[i].rows() == 0) {
      return InvalidArgument("an input of ", given[0].width, "x", given[0].height,
                             " is too small for this model");
    }
  }
  for (const Node& node : graph_.nodes) {
    const auto* input = std::get_if<InputOp>(&node.op);
    if (input == nullptr) break;  // Inputs come first.
    if (input->index >= 0 && given[input->index].rows() != extents[node.layout].rows()) {
      return InvalidArgument("input ", input->index, " has ", given[input->index].rows(),
                             " rows, but needs ", extents[node.layout].rows());
    }
  }
  return absl::OkStatus();
}

absl::Status ItemRules::CheckIndices(NodeId input, std::span<const int32_t> indices,
                                     std::span<const Extent> extents) const {
  if (indices.empty()) return absl::OkStatus();
  const auto [lowest, highest] = std::ranges::minmax(indices);
  for (const NodeId id : indexers_) {
    const Node& node = graph_.nodes[id];
    if (node.inputs.back().node != input) continue;
    const auto* embed = std::get_if<EmbedOp>(&node.op);
    const int rows = embed != nullptr ? embed->table.rows()
                                      : extents[graph_.Producer(node.inputs[0]).layout].rows();
    if (lowest < 0 || highest >= rows) {
      return InvalidArgument("index ", lowest < 0 ? lowest : highest, " is outside the ", rows,
                             " rows of ", node.name.empty() ? "its table" : node.name);
    }
  }
  return absl::OkStatus();
}

absl::Status ItemRules::Check(std::span<const InputRows> inputs) const {
  std::vector<Extent> extents(graph_.layouts.size());
  TESSERA_RETURN_IF_ERROR(Resolve(inputs, extents));
  std::vector<int32_t> computed;
  for (size_t id = 0; id < graph_.nodes.size(); ++id) {
    const Node& node = graph_.nodes[id];
    if (node.type != ElementType::kInt32) continue;
    const auto& input = std::get<InputOp>(node.op);
    const Extent extent = extents[node.layout];
    std::span<const int32_t> indices;
    if (input.compute) {
      computed.resize(extent.rows());
      input.compute({.extent = extent, .extents = extents}, computed.data());
      indices = computed;
    } else {
      indices = std::span(static_cast<const int32_t*>(inputs[input.index].data), extent.rows());
    }
    TESSERA_RETURN_IF_ERROR(CheckIndices(static_cast<NodeId>(id), indices, extents));
  }
  return absl::OkStatus();
}

double ItemRules::Cost(std::span<const InputRows> inputs) const {
  std::vector<Extent> extents(graph_.layouts.size());
  if (!Resolve(inputs, extents).ok()) return 0;
  double cost = 0;
  for (size_t i = 0; i < extents.size(); ++i) cost += row_costs_[i] * extents[i].rows();
  for (const NodeId id : attentions_) {
    const Node& node = graph_.nodes[id];
    const double keys = extents[graph_.Producer(node.inputs[1]).layout].rows();
    cost += keys * extents[node.layout].rows() * (node.inputs[0].channels + node.channels);
  }
  return cost;
}

size_t ItemRules::LargestValueBytes(std::span<const InputRows> inputs) const {
  std::vector<Extent> extents(graph_.layouts.size());
  if (!Resolve(inputs, extents).ok()) return 0;
  size_t bytes = 0;
  for (size_t i = 0; i < extents.size(); ++i) {
    bytes = std::max(bytes, widest_rows_[i] * extents[i].rows());
  }
  return bytes;
}

}  // namespace tessera
