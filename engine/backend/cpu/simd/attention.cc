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
    PlanTasks(arguments);
    context_.ForEach(static_cast<int>(tasks_.size()), [&](int index, Scratch& scratch) {
      const Task& task = tasks_[index];
      RunTask(task,
              op_.cache ? CachedPages(task, arguments) : PackedPages(task, arguments, scratch),
              arguments);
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

  void PlanTasks(const KernelArguments& arguments) {
    const std::span<const ItemRows> items = arguments.output.layout.items;
    tasks_.clear();
    for (size_t item = 0, next = 0; item < items.size(); item = next) {
      int queries = 0;
      do {
        queries += items[next++].extent.rows() * group_;
      } while (next < items.size() && SharesKeys(arguments, item, next));
      for (int head = 0; head < op_.kv_heads; ++head) {
        for (int first = 0; first < queries; first += kQueriesPerTask) {
          tasks_.push_back(
              {static_cast<int>(item), head, first, std::min(queries, first + kQueriesPerTask)});
        }
      }
    }
  }

  HeadPages CachedPages(const Task& task, const KernelArguments& arguments) const {
    const CacheSlot& slot = *op_.cache;
    const CacheView& cache = arguments.caches[slot.cache];
    const CacheItem& item = cache.items[task.item];
    return {.type = slot.type,
            .base = cache.pool + KeysOffset(slot, task.kv_head),
            .table = cache.pages.data() + item.first_page,
            .values_offset = slot.head_bytes(),
            .length = item.length};
  }

  HeadPages PackedPages(const Task& task, const KernelArguments& arguments,
                        Scratch& scratch) const {
    const TensorView& keys = arguments.inputs[1];
    const TensorView& values = arguments.inputs[2];
    const auto [first, extent] = keys.layout.items[task.item];
    const int length = extent.rows();
    const size_t key_floats = size_t{kPageTokens} * op_.head_dim;
    const size_t page_floats = key_floats + size_t{kPageTokens} * PaddedDim(op_.value_dim);
    auto* pages = scratch.Get<float>(page_floats * DivideUp(length, kPageTokens));
    const ptrdiff_t identity = ptrdiff_t{task.item} * op_.kv_heads + task.kv_head;
    if (std::exchange(scratch.holds, identity) != identity) {
      float* page = pages;
      for (int token = 0; token < length; token += kPageTokens, page += page_floats) {
        const int count = std::min(kPageTokens, length - token);
        PackKeys(keys.row<float>(first + token) + task.kv_head * op_.head_dim, keys.stride, count,
                 op_.head_dim, page);
        PackValues(values.row<float>(first + token) + task.kv_head * op_.value_dim, values.stride,
                   count, op_.value_dim, page + key_floats);
      }
    }
    return {.type = ElementType::kFloat32,
            .base = reinterpret_cast<const std::byte*>(pages),
            .page_bytes = page_floats * sizeof(float),
            .values_offset = key_floats * sizeof(float),
            .length = length};
  }

  void RunTask(const Task& task, const HeadPages& pages, const KernelArguments& arguments) const {
    const auto [first_row, extent] = arguments.output.layout.items[task.item];
    const size_t bias_width = bias_.size() / op_.heads;
    Query tile[kTileRows];
    size_t count = 0;
    for (int index = task.first_query; index < task.end_query; ++index) {
      const int row = index / group_;
      const int head = task.kv_head * group_ + index % group_;
      tile[count++] = {
          .values = arguments.inputs[0].row<float>(first_row + row) + head * op_.head_dim,
          .result = arguments.output.row<float>(first_row + row) + head * op_.value_dim,
          .position = pages.length - extent.rows() + row,
          .bias = bias_.empty() ? nullptr : &bias_[head * bias_width + bias_width / 2]};
      if (count == kTileRows || index + 1 == task.end_query) {
        Attend(op_, pages, std::span(tile, std::exchange(count, 0)));
      }
    }
  }

  Context& context_;
  AttentionOp op_;
  std::vector<float> bias_;
  int group_;  // Query heads per head of keys.
  std::vector<Task> tasks_;
};

}  // namespace

PreparedKernel Prepare(Context& context, const AttentionOp& op) {
  return std::make_unique<AttentionKernel>(context, op);
}

}  // namespace tessera::cpu::TESSERA_ISA
