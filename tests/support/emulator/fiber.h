#pragma once

#include <cstddef>
#include <span>

// swapcontext makes a system call, and a warp shuffle takes 32 switches. So x86-64 has a switch of
// its own, except under the sanitizers, which follow only swapcontext.
#if !defined(__x86_64__) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TESSERA_UCONTEXT
#include <ucontext.h>
#endif

namespace tessera::emulator {

// A suspended line of execution.
class Fiber {
 public:
  // The next switch to this fiber calls `entry`, which must not return. `stack` is 16-byte aligned.
  void Reset(std::span<std::byte> stack, void (*entry)());
  // Suspends the caller into this fiber, and resumes `next`.
  void SwitchTo(Fiber& next);

 private:
#ifdef TESSERA_UCONTEXT
  ucontext_t context_{};
#else
  void* stack_pointer_ = nullptr;
#endif
};

}  // namespace tessera::emulator
