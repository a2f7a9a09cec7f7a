// What a device must provide to run graphs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "engine/base/status.h"
#include "engine/graph/graph.h"

namespace tessera {

class WeightTape;

// Device memory, aligned to 256 bytes, with undefined contents.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual std::byte* data() const = 0;
  virtual size_t size() const = 0;
  // Gives up the contents, and with them the physical memory if the device can.
  virtual void Discard() = 0;
};

struct ItemRows {
  int32_t first;
  Extent extent;  // May have no rows.
};

// A layout, resolved for one batch.
struct RowsView {
  int rows = 0;
  std::span<const ItemRows> items;
  const ItemRows* device_items = nullptr;
};

// A value in device memory. An int8 value is always read whole, and how it is arranged is the back
// end's own business: `data` has room for `stride` = RoundUp(channels, 16) bytes per row, and
// `scales` for a float per row and one per item.
struct TensorView {
  std::byte* data = nullptr;
  float* scales = nullptr;
  float* maxima = nullptr;  // Room for a float per item, if the node `notes_maxima`.
  int channels = 0;
  int stride = 0;  // Elements from one row to the next.
  RowsView layout;

  int rows() const { return layout.rows; }
  template <typename T>
  T* row(ptrdiff_t index) const {
    return reinterpret_cast<T*>(data) + index * stride;
  }
};

struct CacheItem {
  int32_t first_page;  // Index into the page table.
  int32_t length;      // Positions held, those of this run included.
};

// One cache, resolved for one batch. Page p starts at pool + pages[p] * kPageAlignment. Positions
// past an item's length hold arbitrary bytes.
struct CacheView {
  std::byte* pool = nullptr;
  std::span<const CacheItem> items;
  std::span<const int32_t> pages;
  const CacheItem* device_items = nullptr;
  const int32_t* device_pages = nullptr;
};

struct KernelArguments {
  std::span<const TensorView> inputs;
  // Has at least one row. It overlaps no input, except that it may be the op's own residual.
  TensorView output;
  std::span<const CacheView> caches;
};

// One node, with its weights packed for the device. Must not outlive its back end.
class Kernel {
 public:
  virtual ~Kernel() = default;
  // May return before the work is done. Faults surface in Download or Synchronize.
  virtual void Run(const KernelArguments& arguments) = 0;
};

// Work takes effect in the order of the calls. Not thread-safe: one thread drives a device.
class Backend {
 public:
  virtual ~Backend() = default;

  // For people, such as "cpu (AVX2, 2 threads)".
  virtual std::string description() const = 0;
  // What may still be allocated.
  virtual size_t AvailableBytes() const = 0;

  virtual absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes) = 0;
  // `fill` writes the bytes to host memory that the back end lends it.
  virtual void Upload(std::byte* to, size_t bytes, absl::FunctionRef<void(std::byte*)> fill) = 0;
  virtual void Copy(std::byte* to, const std::byte* from, size_t bytes) = 0;
  // The bytes in host memory, valid until the next Upload, Copy, Download or kernel.
  virtual absl::StatusOr<const std::byte*> Download(const std::byte* from, size_t bytes) = 0;
  virtual absl::Status Synchronize() = 0;

  // How to run many items at their fastest.
  struct Appetite {
    int runs = 1;  // Batches to run side by side, each as a task of ParallelFor.
    // A batch gains nothing from growing once its largest value has this size.
    size_t value_bytes = std::numeric_limits<size_t>::max();
  };
  virtual Appetite appetite() const { return {}; }

  // Spreads work over the back end's threads, if it has any. Tasks may run kernels, even the same
  // ones, but must not call the back end otherwise.
  virtual void ParallelFor(int count, absl::FunctionRef<void(int index)> task) {
    for (int index = 0; index < count; ++index) task(index);
  }

  // What the packed weights pass through, if they live in host memory and so can be cached.
  virtual WeightTape* weight_tape() { return nullptr; }

  // Whether it would rather run this int8 convolution with `rounds_own_input`.
  virtual bool RoundsOwnInput(const ConvOp& /*op*/) const { return false; }

  // Null for an InputOp. The kernel keeps no reference to the graph.
  virtual absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const Graph& graph, const Node& node) = 0;
};

}  // namespace tessera
