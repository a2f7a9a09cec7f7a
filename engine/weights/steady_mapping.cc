#include "engine/weights/steady_mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"

namespace tessera {
namespace {

void* Reserve(size_t size) {
  return mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
              -1, 0);
}

class LeasedMapping {
 public:
  // `region` is kHugePage longer than `size`.
  LeasedMapping(OpenFile file, void* region, size_t size)
      : file_(std::move(file)),
        region_(static_cast<std::byte*>(region)),
        size_(size),
        watcher_([this] { Watch(); }) {
    watching_.WaitForNotification();
  }
  ~LeasedMapping() {
    closing_ = true;
    pthread_kill(watcher_.native_handle(), SIGIO);
    watcher_.join();
    munmap(region_, size_ + kHugePage);
  }
  LeasedMapping(const LeasedMapping&) = delete;
  LeasedMapping& operator=(const LeasedMapping&) = delete;

  std::byte* data() const { return region_ + (-reinterpret_cast<uintptr_t>(region_) % kHugePage); }

 private:
  // The kernel announces a writer with SIGIO, which goes to this thread alone.
  void Watch() {
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    sigemptyset(&signals);
    sigaddset(&signals, SIGIO);
    const f_owner_ex owner = {.type = F_OWNER_TID, .pid = gettid()};
    if (fcntl(file_.descriptor(), F_SETOWN_EX, &owner) == 0) {
      fcntl(file_.descriptor(), F_SETLEASE, F_RDLCK);
    }
    watching_.Notify();
    TEMP_FAILURE_RETRY(sigwaitinfo(&signals, nullptr));
    if (!closing_) MoveToPrivateMemory();
    fcntl(file_.descriptor(), F_SETLEASE, F_UNLCK);
  }

  // Readers see the same bytes throughout.
  void MoveToPrivateMemory() const {
    void* copy = Reserve(size_);
    if (copy == MAP_FAILED) return;
    madvise(copy, size_, MADV_HUGEPAGE);
    std::memcpy(copy, data(), size_);
    mremap(copy, size_, size_, MREMAP_MAYMOVE | MREMAP_FIXED, data());
  }

  OpenFile file_;
  std::byte* region_;
  size_t size_;
  std::atomic<bool> closing_ = false;
  absl::Notification watching_;
  std::thread watcher_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const std::byte>> MapSteadily(OpenFile file, size_t size) {
  void* region = Reserve(size + kHugePage);
  if (region == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot reserve memory");
  void* start =
      static_cast<std::byte*>(region) + (-reinterpret_cast<uintptr_t>(region) % kHugePage);
  if (mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file.descriptor(), 0) == MAP_FAILED) {
    absl::Status status = absl::ErrnoToStatus(errno, "cannot map the file");
    munmap(region, size + kHugePage);
    return status;
  }
  const auto mapping = std::make_shared<LeasedMapping>(std::move(file), region, size);
  return std::shared_ptr<const std::byte>(mapping, mapping->data());
}

}  // namespace tessera
