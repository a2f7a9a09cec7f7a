#include "engine/backend/cpu/context.h"

namespace tessera::cpu {

void Context::ForEach(int count, absl::FunctionRef<void(int, Scratch&)> task) {
  const uint64_t loop = ++loops_;
  pool_.ParallelFor(count, [&task, loop, scratches = scratch_.data()](int index, int thread) {
    Scratch& scratch = scratches[thread];
    if (std::exchange(scratch.loop, loop) != loop) scratch.holds = -1;
    task(index, scratch);
  });
}

void Context::ForRows(int rows, int row_cost, absl::FunctionRef<void(int, int, Scratch&)> task) {
  constexpr int kSmallestTaskCost = 8192;
  constexpr int kTasksPerThread = 16;
  const int run = std::max(DivideUp(kSmallestTaskCost, std::max(row_cost, 1)),
                           DivideUp(rows, threads() * kTasksPerThread));
  const int64_t count = DivideUp(rows, run);
  ForEach(static_cast<int>(count), [&](int index, Scratch& scratch) {
    task(static_cast<int>(int64_t{rows} * index / count),
         static_cast<int>(int64_t{rows} * (index + 1) / count), scratch);
  });
}

RowCursor::RowCursor(const RowsView& layout, int first_row) : row(first_row), items_(layout.items) {
  // The last item that starts at or before the row; empty items before it start there too.
  item = static_cast<int>(std::ranges::upper_bound(items_, row, {}, &ItemRows::first) -
                          items_.begin() - 1);
  y = row_in_item() / extent().width;
  x = row_in_item() % extent().width;
}

}  // namespace tessera::cpu
