// Switching between stacks, without the system call that swapcontext makes.
#pragma once

#include <cstddef>

namespace onnxc::host {

/// The stack pointer of a fiber that is not running. Its registers lie on its stack.
using FiberState = void *;

/// Suspends the caller into `from`, and resumes `to`.
extern "C" void onnxcSwitchFiber(FiberState *from, FiberState to);

/// Stacks for a number of fibers. Only the pages that they touch take memory.
class FiberStacks {
public:
  /// Throws std::bad_alloc.
  explicit FiberStacks(size_t count);
  ~FiberStacks();
  FiberStacks(const FiberStacks &) = delete;
  FiberStacks &operator=(const FiberStacks &) = delete;

  size_t size() const { return count; }
  /// A fiber on stack `index` that will call `function`, which must never return.
  FiberState start(size_t index, void (*function)(void *), void *argument);
  /// Gives up the fiber on stack `index`, which was last suspended into `state`.
  void abandon(size_t index, FiberState state);

private:
  size_t count;
  char *memory;
};

} // namespace onnxc::host
