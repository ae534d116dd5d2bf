#include "runtime/host/Fiber.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

// A new fiber "returns" here, with its function and argument in two of the restored registers.
extern "C" void onnxcEnterFiber();
// Null without AddressSanitizer. Unlike its public twin, it ignores allow_user_poisoning.
[[gnu::weak]] void unpoisonStack(void *start, size_t bytes) asm("__asan_unpoison_stack_memory");

namespace onnxc::host {
namespace {

// Not a power of two, or the tops of all stacks would compete for one cache set.
constexpr size_t kStackBytes = 256 * 1024 + 320;

#if defined(__x86_64__)
// The words of a suspended fiber's frame: r15, r14, r13, r12, rbx, rbp and the return address.
constexpr size_t kFrameWords = 7, kFunctionWord = 3, kArgumentWord = 2, kReturnWord = 6;
asm(R"(
  .pushsection .text
  .globl onnxcSwitchFiber, onnxcEnterFiber
  .hidden onnxcSwitchFiber, onnxcEnterFiber
  .p2align 4
onnxcSwitchFiber:
  pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
  ret
onnxcEnterFiber:
  movq %r13, %rdi
  callq *%r12
  ud2
  .popsection
)");
#elif defined(__aarch64__)
// The words of a suspended fiber's frame: x19 to x30, then d8 to d15.
constexpr size_t kFrameWords = 20, kFunctionWord = 0, kArgumentWord = 1, kReturnWord = 11;
asm(R"(
  .pushsection .text
  .globl onnxcSwitchFiber, onnxcEnterFiber
  .hidden onnxcSwitchFiber, onnxcEnterFiber
  .p2align 4
onnxcSwitchFiber:
  sub sp, sp, #160
  stp x19, x20, [sp, #0]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #0]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
onnxcEnterFiber:
  mov x0, x20
  blr x19
  brk #0
  .popsection
)");
#else
#error "the host target needs x86-64 or AArch64"
#endif

} // namespace

FiberStacks::FiberStacks(size_t count) : count(count) {
  void *mapped = mmap(nullptr, count * kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapped == MAP_FAILED)
    throw std::bad_alloc();
  memory = static_cast<char *>(mapped);
  // Huge pages would back the stacks' unused depths too.
  madvise(memory, count * kStackBytes, MADV_NOHUGEPAGE);
}

FiberStacks::~FiberStacks() { munmap(memory, count * kStackBytes); }

FiberState FiberStacks::start(size_t index, void (*function)(void *), void *argument) {
  void **frame = reinterpret_cast<void **>(memory + (index + 1) * kStackBytes) - kFrameWords;
  std::fill_n(frame, kFrameWords, nullptr);
  frame[kFunctionWord] = reinterpret_cast<void *>(function);
  frame[kArgumentWord] = argument;
  frame[kReturnWord] = reinterpret_cast<void *>(onnxcEnterFiber);
  return frame;
}

// Frames that never return leave their red zones behind, for the next fiber to trip over.
void FiberStacks::abandon(size_t index, FiberState state) {
  if (unpoisonStack)
    unpoisonStack(state, memory + (index + 1) * kStackBytes - static_cast<char *>(state));
}

} // namespace onnxc::host
