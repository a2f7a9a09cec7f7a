#pragma once

#include <cstddef>
#include <memory>

#include "engine/backend/backend.h"
#include "engine/weights/weight_tape.h"

namespace tessera::cpu {

// Address space that takes physical memory only where it is touched. Starts as zeros.
absl::StatusOr<std::unique_ptr<Buffer>> MapMemory(size_t bytes);

// Holds packed weights: those of the cache where they are mapped, and the others in large slabs, so
// that huge pages cover small matrices too. A slab is unmapped when its last user is gone.
class WeightArena {
 public:
  explicit WeightArena(std::string packing) : tape_(std::move(packing)) {}

  WeightTape& tape() { return tape_; }
  // Unless the bytes are cached, `fill` writes them into zeroed memory. They may depend on nothing
  // but the graph and the instruction set, and `fill` must have no other effect.
  WeightTape::Bytes Pack(size_t bytes, Blob::Use use, absl::FunctionRef<void(std::byte*)> fill);

 private:
  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(size_t bytes);

  WeightTape tape_;
  std::weak_ptr<Buffer> slab_;
  size_t used_ = 0;
};

// One thread's working memory during one kernel. It only grows.
class alignas(64) Scratch {
 public:
  // Earlier contents survive unless it has to grow.
  template <typename T>
  T* Get(size_t count) {
    return static_cast<T*>(Bytes(count * sizeof(T)));
  }

  // Lets consecutive tasks reuse what an earlier one prepared. Reset for each loop.
  ptrdiff_t holds = -1;
  uint64_t loop = 0;

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  void* Bytes(size_t bytes);

  std::unique_ptr<Line[]> lines_;
  size_t capacity_ = 0;
};

}  // namespace tessera::cpu
