#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/backend/backend.h"
#include "engine/passes/passes.h"

namespace tessera {

// One item's dense rows for one of a graph's inputs.
struct InputRows {
  Extent extent;
  const void* data = nullptr;
  bool on_device = false;
};

struct CacheUse {
  std::span<const int32_t> pages;  // Offsets into the pool, in units of kPageAlignment.
  int length = 0;                  // Positions held once this run has written its own.
};

// Everything it points to need only live until Start returns.
struct BatchItem {
  std::span<const InputRows> inputs;
  int first_position = 0;
  int prompt_length = 0;
  std::array<CacheUse, kCaches> caches;
};

// A graph compiled for one back end, with the memory for one run at a time. A run can pause between
// nodes while other runners use the device. Not thread-safe, except where it says so.
class Runner {
 public:
  static absl::StatusOr<std::unique_ptr<Runner>> Create(Graph graph, Backend& backend,
                                                        const CompileOptions& options);
  ~Runner();
  // Another runner of the same packed weights, for a run side by side with this one's.
  std::unique_ptr<Runner> Twin() const;

  // After the passes. Thread-safe.
  const Graph& graph() const;
  Backend& backend() const;

  // Whether the item can run: that its inputs fit the graph, that no layout derived from them is
  // empty and that ids are inside their tables. Start requires it. Thread-safe.
  absl::Status Check(std::span<const InputRows> inputs) const;
  // Multiply-adds for an item with these inputs, cached attention left out. Thread-safe.
  double Cost(std::span<const InputRows> inputs) const;
  // The size of the largest result that such an item has. Thread-safe.
  size_t LargestValueBytes(std::span<const InputRows> inputs) const;

  // Packs the items, and abandons any earlier run. `kv_pool` is what their pages count from.
  absl::Status Start(std::span<const BatchItem> items, std::byte* kv_pool = nullptr);
  // Runs nodes, at least one, until `should_yield` says so. Returns whether the run is complete.
  bool Resume(absl::FunctionRef<bool()> should_yield);
  void RunToEnd();

  // The results of a complete run, valid until the next Start or Trim.
  TensorView DeviceOutput(int output) const;
  // The same on the host, valid until the back end's next call.
  absl::StatusOr<TensorView> HostOutput(int output) const;
  // Copies of every output: [item][output].
  absl::StatusOr<std::vector<std::vector<HostTensor>>> TakeOutputs() const;

  // Runs items that use no cache from start to end: [item][input] -> [item][output].
  absl::StatusOr<std::vector<std::vector<HostTensor>>> Run(
      std::span<const std::vector<HostTensor>> items);

  // Debugging aids: the node that runs next, and a node's result just after it has run.
  NodeId next_node() const;
  TensorView DeviceValue(NodeId node) const;
  // What the memory plan of the current run needs.
  size_t arena_bytes() const;

  // Gives the run's memory back, for when the model is idle.
  void Trim();
  // Leaves the matrices of graph() only their sizes, so that they no longer hold the checkpoint.
  // Comes before any use by another thread.
  void ForgetWeights();

 private:
  struct Program;
  struct State;
  explicit Runner(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// A float32 value on the host, to be read before the back end is used again.
absl::StatusOr<TensorView> DownloadView(Backend& backend, TensorView view);

std::vector<InputRows> AsInputRows(std::span<const HostTensor> tensors);

}  // namespace tessera
