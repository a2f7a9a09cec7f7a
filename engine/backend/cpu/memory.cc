#include "engine/backend/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "engine/weights/steady_mapping.h"

namespace tessera::cpu {
namespace {

constexpr size_t kSlabBytes = 32 * kHugePage;

class MappedBuffer final : public Buffer {
 public:
  // The mapping is kHugePage longer than `size`, so that the data can start on a huge page.
  MappedBuffer(void* mapping, size_t size)
      : mapping_(static_cast<std::byte*>(mapping)),
        data_(mapping_ + (-reinterpret_cast<uintptr_t>(mapping) % kHugePage)),
        size_(size) {
    madvise(data_, size_, MADV_HUGEPAGE);
  }
  ~MappedBuffer() override { munmap(mapping_, size_ + kHugePage); }
  MappedBuffer(const MappedBuffer&) = delete;
  MappedBuffer& operator=(const MappedBuffer&) = delete;

  std::byte* data() const override { return data_; }
  size_t size() const override { return size_; }
  void Discard() override { madvise(data_, size_, MADV_DONTNEED); }

 private:
  std::byte* mapping_;
  std::byte* data_;
  size_t size_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Buffer>> MapMemory(size_t bytes) {
  void* mapping = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    return absl::ResourceExhaustedError(Cat("cannot reserve ", bytes, " bytes of memory"));
  }
  return std::make_unique<MappedBuffer>(mapping, bytes);
}

absl::StatusOr<std::shared_ptr<std::byte>> WeightArena::Allocate(size_t bytes) {
  bytes = RoundUp(bytes, 256);
  std::shared_ptr<Buffer> slab = slab_.lock();
  if (slab == nullptr || used_ + bytes > slab->size()) {
    TESSERA_ASSIGN_OR_RETURN(slab, MapMemory(std::max(bytes, kSlabBytes)));
    slab_ = slab;
    used_ = 0;
  }
  used_ += bytes;
  return std::shared_ptr<std::byte>(slab, slab->data() + used_ - bytes);
}

WeightTape::Bytes WeightArena::Pack(size_t bytes, Blob::Use use,
                                    absl::FunctionRef<void(std::byte*)> fill) {
  return tape_.Next(bytes, use, [&]() -> WeightTape::Bytes {
    TESSERA_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> memory, Allocate(bytes));
    fill(memory.get());
    return memory;
  });
}

void* Scratch::Bytes(size_t bytes) {
  if (bytes > capacity_) {
    capacity_ = std::bit_ceil(std::max(bytes, sizeof(Line)));
    lines_ = std::make_unique_for_overwrite<Line[]>(capacity_ / sizeof(Line));
  }
  return lines_.get();
}

}  // namespace tessera::cpu
