#pragma once

#include "engine/graph/graph.h"

namespace tessera {

struct CompileOptions {
  Precision precision = Precision::kInt8;
  // False skips every rewrite that only saves time, to tell a wrong pass from a wrong model.
  bool optimize = true;
};

// Picks the convolutions that get `rounds_own_input`. Empty picks none.
using ConvFilter = std::function<bool(const ConvOp&)>;

// Runs the passes below, in order.
Graph Compile(Graph graph, const CompileOptions& options, const ConvFilter& unrounded = {});

// Drops the nodes that no output or cache write depends on, and puts the inputs first.
void RemoveDeadNodes(Graph& graph);
// Moves each Gather above the row-wise ops before it, so that unread rows are never computed.
void DropDeadRows(Graph& graph);
// Folds affines, residuals and activations into the op before or after them.
void FoldEpilogues(Graph& graph);
// Joins linears that read the same input into one.
void MergeLinears(Graph& graph);
// Rounds the inputs of linears and convolutions, and the caches, to int8.
void QuantizeGraph(Graph& graph, const ConvFilter& unrounded = {});
// Lets a norm or a binary op round its own result, and a product note its maxima.
void FoldQuantization(Graph& graph);

}  // namespace tessera
