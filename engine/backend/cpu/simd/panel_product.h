// Products of blocks of rows with panels of packed weights, and how they are shared among threads.
#pragma once

#include "engine/backend/cpu/simd/dot_products.h"
#include "engine/backend/cpu/simd/packed_weights.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::TESSERA_ISA {

// What a core's second-level cache can be trusted to keep while other data streams through.
inline constexpr int kResidentBytes = 256 << 10;

template <typename Weight>
struct Panel {
  const Weight* weights;
  int columns;
  int depth;
  bool last;
};

template <typename Weight>
Panel<Weight> PanelOf(const PackedWeights& packed, int first_column) {
  const int left = packed.outputs - first_column;
  return {
      reinterpret_cast<const Weight*>(packed.panels.get()) + ptrdiff_t{first_column} * packed.depth,
      std::min(kTileColumns, left), packed.depth, left <= kTileColumns};
}

// What a tile brings into cache while it works: `pace` bytes for each step, from `next` on.
struct Prefetch {
  const char* next;
  ptrdiff_t pace;
};

template <typename Dot, int kRows, int kVectors, typename Weight>
HWY_NOINLINE void MultiplyTile(const typename Dot::Input* x, ptrdiff_t x_stride,
                               const Weight* weights, int depth, Prefetch prefetch,
                               typename Dot::Total* totals, ptrdiff_t totals_stride) {
  constexpr int kPerVector = kLanes * Dot::kStep;
  TileSums<Dot, kRows, kVectors> tile;
  const auto* end = x + depth;
  do {
    __builtin_prefetch(prefetch.next, 0, 2);
    if constexpr (kLanes == 16) __builtin_prefetch(prefetch.next + 64, 0, 2);
    prefetch.next += prefetch.pace;
    tile.Step(x, x_stride, [&](int v) { return weights + v * kPerVector; });
    weights += kVectors * kPerVector;
  } while ((x += Dot::kStep) < end);
  tile.StoreTo(totals, totals_stride);
}

// Spreads the fetching of the next panel evenly over a block's tiles, so that memory is never idle
// and never waited for. A lone tile streams fastest unaided.
template <typename Dot, typename Weight>
Prefetch PrefetchFor(const Panel<Weight>& panel, int block_rows) {
  constexpr ptrdiff_t kStepBytes = sizeof(Weight) * kTileColumns * Dot::kStep;
  const auto* start = reinterpret_cast<const char*>(panel.weights);
  if (panel.last || block_rows <= kTileRows) return {start, 0};
  return {start + panel.depth / Dot::kStep * kStepBytes,
          std::min(kStepBytes / 2, DivideUp(kStepBytes * kTileRows, block_rows))};
}

// Multiplies up to kTileRows rows, and moves `prefetch` on.
template <typename Dot, typename Weight>
HWY_INLINE void MultiplyRows(const typename Dot::Input* x, ptrdiff_t x_stride, int rows,
                             const Panel<Weight>& panel, Prefetch& prefetch,
                             typename Dot::Total* totals, ptrdiff_t totals_stride) {
  WithTileShape(rows, panel.columns, [&]<int kRows, int kVectors>() {
    MultiplyTile<Dot, kRows, kVectors>(x, x_stride, panel.weights, panel.depth, prefetch, totals,
                                       totals_stride);
  });
  prefetch.next += prefetch.pace * (panel.depth / Dot::kStep);
}

// One task: a block of rows, and the output columns of some whole panels.
struct PanelRange {
  int first_row;
  int rows;
  int begin;
  int end;
};

// Cuts the rows into even blocks of at most `most_rows`, and those by columns if the threads need
// more tasks. A thread's consecutive tasks mostly share their block.
template <typename Visit>
void ForEachPanelRange(Context& context, int rows, int most_rows, int columns, const Visit& visit) {
  constexpr int kTasksPerThread = 8;
  const int block_rows = RoundUp(DivideUp(rows, DivideUp(rows, most_rows)), kTileRows);
  const int blocks = DivideUp(rows, block_rows);
  const int panels = DivideUp(columns, kTileColumns);
  const int wanted_tasks = context.threads() == 1 ? 1 : context.threads() * kTasksPerThread;
  const int splits = std::min(panels, DivideUp(wanted_tasks, blocks));
  context.ForEach(blocks * splits, [&](int task, Scratch& scratch) {
    const int first_row = task / splits * block_rows;
    const int split = task % splits;
    visit(PanelRange{first_row, std::min(block_rows, rows - first_row),
                     panels * split / splits * kTileColumns,
                     std::min(panels * (split + 1) / splits * kTileColumns, columns)},
          scratch);
  });
}

}  // namespace tessera::cpu::TESSERA_ISA
HWY_AFTER_NAMESPACE();
