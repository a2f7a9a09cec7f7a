#include "tests/support/emulator/fiber.h"

namespace tessera::emulator {

#ifdef TESSERA_UCONTEXT

void Fiber::Reset(std::span<std::byte> stack, void (*entry)()) {
  // A saved context will do, and saves a system call.
  if (context_.uc_stack.ss_sp == nullptr) getcontext(&context_);
  context_.uc_stack.ss_sp = stack.data();
  context_.uc_stack.ss_size = stack.size();
  makecontext(&context_, entry, 0);
}

void Fiber::SwitchTo(Fiber& next) { swapcontext(&context_, &next.context_); }

#else

// Saves the six registers that a callee must keep on one stack, and takes them from another.
extern "C" void tessera_switch_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl tessera_switch_stacks
  .type tessera_switch_stacks, @function
tessera_switch_stacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");

void Fiber::Reset(std::span<std::byte> stack, void (*entry)()) {
  // From the top: `entry`'s own return address, then `entry`, then the six registers.
  void** top = reinterpret_cast<void**>(stack.data() + stack.size());
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(entry);
  stack_pointer_ = static_cast<void*>(top - 8);
}

void Fiber::SwitchTo(Fiber& next) { tessera_switch_stacks(&stack_pointer_, next.stack_pointer_); }

#endif

}  // namespace tessera::emulator
