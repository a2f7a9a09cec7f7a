#include "tests/support/emulator/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "engine/base/numeric.h"
#include "engine/base/status.h"

namespace tessera::emulator {
namespace {

constexpr std::byte kCanary{0xA5};

}  // namespace

GuardedMemory::GuardedMemory(size_t bytes, size_t alignment)
    : size_(bytes), slack_(RoundUp(bytes, alignment) - bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t usable = RoundUp(bytes, page);
  mapped_ = usable + 2 * page;
  void* mapping =
      mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  TESSERA_CHECK(mapping != MAP_FAILED);
  mapping_ = static_cast<std::byte*>(mapping);
  SetAccessible(true);
  data_ = mapping_ + page + usable - slack_ - bytes;
  std::fill_n(data_ + size_, slack_, kCanary);
}

GuardedMemory::~GuardedMemory() { munmap(mapping_, mapped_); }

bool GuardedMemory::Contains(const void* first, size_t bytes) const {
  const size_t offset = reinterpret_cast<uintptr_t>(first) - reinterpret_cast<uintptr_t>(data_);
  return offset <= size_ && bytes <= size_ - offset;
}

void GuardedMemory::SetAccessible(bool accessible) const {
  const size_t page = sysconf(_SC_PAGESIZE);
  const int protection = accessible ? PROT_READ | PROT_WRITE : PROT_NONE;
  TESSERA_CHECK(mprotect(mapping_ + page, mapped_ - 2 * page, protection) == 0);
}

bool GuardedMemory::Intact() const {
  return std::all_of(data_ + size_, data_ + size_ + slack_,
                     [](std::byte byte) { return byte == kCanary; });
}

}  // namespace tessera::emulator
