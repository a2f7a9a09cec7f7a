// Splits attention into tasks: some queries of one item that share one head of keys.
#include "engine/backend/cpu/simd/attention_tile.h"
#include "engine/backend/cpu/simd/kernels.h"
#include "engine/backend/cpu/simd/kv_pages.h"
#include "engine/backend/cpu/simd/vector.h"

namespace tessera::cpu::TESSERA_ISA {
namespace {

constexpr int kQueriesPerTask = 16 * kTileRows;

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(Context& context, const AttentionOp& op)
      : context_(context), op_(op), bias_(PadBias(op)), group_(op.heads / op.kv_heads) {}

  void Run(const KernelArguments& arguments) override {
    const std::span<const Task> tasks = PlanTasks(arguments);
    context_.ForEach(static_cast<int>(tasks.size()), [&](int index, Scratch& scratch) {
      const Task& task = tasks[index];
      if (op_.cache) {
        if (index + 1 < std::ssize(tasks)) Prefetch(tasks[index + 1], arguments);
        RunTask(task, CachedPages(task, arguments), arguments);
      } else if (op_.allow_half) {
        RunTask(task, PackedPages<int16_t>(task, arguments, scratch), arguments);
      } else {
        RunTask(task, PackedPages<float>(task, arguments, scratch), arguments);
      }
    });
  }

 private:
  // Queries are numbered by row, from the item's first, and then by head within the group.
  struct Task {
    int item;
    int kv_head;
    int first_query;
    int end_query;
  };

  // An item's beams read the same encoder keys, so their queries can fill one tile.
  bool SharesKeys(const KernelArguments& arguments, size_t a, size_t b) const {
    if (!op_.cache || op_.causal || !bias_.empty()) return false;
    const CacheView& cache = arguments.caches[op_.cache->cache];
    const auto pages = [&](size_t item) {
      return cache.pages.subspan(cache.items[item].first_page,
                                 DivideUp(cache.items[item].length, kPageTokens));
    };
    return cache.items[a].length == cache.items[b].length && std::ranges::equal(pages(a), pages(b));
  }

  // Valid until this thread runs another attention.
  std::span<const Task> PlanTasks(const KernelArguments& arguments) const {
    thread_local std::vector<Task> tasks;
    const std::span<const ItemRows> items = arguments.output.layout.items;
    tasks.clear();
    for (size_t item = 0, next = 0; item < items.size(); item = next) {
      int queries = 0;
      do {
        queries += items[next++].extent.rows() * group_;
      } while (next < items.size() && SharesKeys(arguments, item, next));
      for (int head = 0; head < op_.kv_heads; ++head) {
        for (int first = 0; first < queries; first += kQueriesPerTask) {
          tasks.push_back(
              {static_cast<int>(item), head, first, std::min(queries, first + kQueriesPerTask)});
        }
      }
    }
    return tasks;
  }

  HeadPages CachedPages(const Task& task, const KernelArguments& arguments) const {
    const CacheSlot& slot = *op_.cache;
    const CacheView& cache = arguments.caches[slot.cache];
    const CacheItem& item = cache.items[task.item];
    return {.type = slot.type == ElementType::kInt8 ? HeadPages::Type::kRotatedInt8
                                                    : HeadPages::Type::kFloat32,
            .base = cache.pool + KeysOffset(slot, task.kv_head),
            .table = cache.pages.data() + item.first_page,
            .values_offset = slot.head_bytes(),
            .length = item.length};
  }

  // A head's pages lie too far apart for the processor to foresee.
  void Prefetch(const Task& task, const KernelArguments& arguments) const {
    if (task.first_query > 0) return;
    const HeadPages pages = CachedPages(task, arguments);
    const int count = DivideUp(std::min(pages.length, 4 * kAttentionRun), kPageTokens);
    for (int page = 0; page < count; ++page) {
      const std::byte* keys = pages.Keys(page);
      for (size_t i = 0; i < 2 * pages.values_offset; i += 64) __builtin_prefetch(keys + i, 0, 2);
    }
  }

  template <typename T>
  HeadPages PackedPages(const Task& task, const KernelArguments& arguments,
                        Scratch& scratch) const {
    const auto [first, extent] = arguments.inputs[1].layout.items[task.item];
    const int length = extent.rows();
    constexpr size_t kScaleBytes = kPageTokens * sizeof(float);
    const size_t key_bytes = ScalesOffset<T>(op_.head_dim) + kScaleBytes;
    const size_t page_bytes = key_bytes + ScalesOffset<T>(op_.value_dim) + kScaleBytes;
    auto* pages = scratch.Get<std::byte>(page_bytes * DivideUp(length, kPageTokens));
    const ptrdiff_t identity = ptrdiff_t{task.item} * op_.kv_heads + task.kv_head;
    if (std::exchange(scratch.holds, identity) != identity) {
      std::byte* page = pages;
      for (int token = 0; token < length; token += kPageTokens, page += page_bytes) {
        const auto rows = [&, row = first + token](const TensorView& x, int dim) {
          return RowGroup{x.row<float>(row) + task.kv_head * dim, x.stride,
                          std::min(kPageTokens, length - token), dim};
        };
        PackKeys(rows(arguments.inputs[1], op_.head_dim), reinterpret_cast<T*>(page));
        PackValues(rows(arguments.inputs[2], op_.value_dim),
                   reinterpret_cast<T*>(page + key_bytes));
      }
    }
    return {.type = std::is_same_v<T, float> ? HeadPages::Type::kFloat32 : HeadPages::Type::kInt16,
            .base = pages,
            .page_bytes = page_bytes,
            .values_offset = key_bytes,
            .length = length};
  }

  void RunTask(const Task& task, const HeadPages& pages, const KernelArguments& arguments) const {
    const auto [first_row, extent] = arguments.output.layout.items[task.item];
    const size_t bias_width = bias_.size() / op_.heads;
    const int reach = op_.bias_reach();
    Query tile[kTileRows];
    size_t count = 0;
    for (int index = task.first_query; index < task.end_query; ++index) {
      const int row = index / group_;
      const int head = task.kv_head * group_ + index % group_;
      tile[count++] = {
          .values = arguments.inputs[0].row<float>(first_row + row) + head * op_.head_dim,
          .result = arguments.output.row<float>(first_row + row) + head * op_.value_dim,
          .position = pages.length - extent.rows() + row,
          .bias = bias_.empty() ? nullptr : &bias_[head * bias_width + bias_width / 2],
          .bias_reach = reach};
      if (count == kTileRows || index + 1 == task.end_query) {
        Attend(op_, pages, std::span(tile, std::exchange(count, 0)));
      }
    }
  }

  Context& context_;
  AttentionOp op_;
  std::vector<float> bias_;
  int group_;  // Query heads per head of keys.
};

}  // namespace

PreparedKernel Prepare(Context& context, const AttentionOp& op) {
  return std::make_unique<AttentionKernel>(context, op);
}

}  // namespace tessera::cpu::TESSERA_ISA
