// What the CPU kernels share.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/cpu/memory.h"
#include "engine/base/thread_pool.h"

namespace tessera::cpu {

using PreparedKernel = absl::StatusOr<std::unique_ptr<Kernel>>;

class Context {
 public:
  Context(int threads, std::string instruction_set)
      : pool_(threads), scratch_(threads), weights_(std::move(instruction_set)) {}

  int threads() const { return pool_.threads(); }
  WeightArena& weights() { return weights_; }

  void ForEach(int count, absl::FunctionRef<void(int index, Scratch&)> task);
  // Splits rows into runs that are each worth a thread's while. A row costs about as much as
  // touching `row_cost` floats.
  void ForRows(int rows, int row_cost, absl::FunctionRef<void(int begin, int end, Scratch&)> task);

 private:
  ThreadPool pool_;
  std::vector<Scratch> scratch_;
  WeightArena weights_;
  std::atomic<uint64_t> loops_ = 0;
};

// A kernel that calls `run(arguments)`.
template <typename Function>
std::unique_ptr<Kernel> MakeKernel(Function run) {
  class FunctionKernel final : public Kernel {
   public:
    explicit FunctionKernel(Function function) : run_(std::move(function)) {}
    void Run(const KernelArguments& arguments) override { run_(arguments); }

   private:
    Function run_;
  };
  return std::make_unique<FunctionKernel>(std::move(run));
}

// Walks the rows of a layout, knowing each one's item and place on the item's grid.
class RowCursor {
 public:
  RowCursor(const RowsView& layout, int first_row);

  void Advance() {
    ++row;
    if (++x < extent().width) return;
    x = 0;
    if (++y < extent().height) return;
    y = 0;
    do {
      ++item;
    } while (item < std::ssize(items_) && extent().rows() == 0);
  }
  Extent extent() const { return items_[item].extent; }
  int row_in_item() const { return row - items_[item].first; }

  int row;
  int item = 0;
  int y = 0;
  int x = 0;

 private:
  std::span<const ItemRows> items_;
};

// Calls `visit(tap, source row)` for the taps of the window at `at` that fall inside the source.
template <typename Visit>
void ForEachTap(const Window& window, const RowCursor& at, const RowsView& source, Visit visit) {
  const auto [first, extent] = source.items[at.item];
  for (int ky = 0; ky < window.size; ++ky) {
    const int y = at.y * window.stride - window.padding + ky * window.dilation;
    if (y < 0 || y >= extent.height) continue;
    for (int kx = 0; kx < window.size; ++kx) {
      const int x = at.x * window.stride - window.padding + kx * window.dilation;
      if (x >= 0 && x < extent.width) visit(ky * window.size + kx, first + y * extent.width + x);
    }
  }
}

}  // namespace tessera::cpu
