// Horizontal fusion. A kernel over a few elements takes as long as its launch, so neighbouring ones
// become one, in which thread i does point i of each. A decoder's step starts with many such.
#pragma once

#include "passes/fusion/KernelEmitter.h"

namespace onnxc::fusion {

class SmallKernels {
public:
  /// Of a normalized kernel.
  static bool isSmall(kernel::DefOp def);

  /// Whether a small kernel can run along with those so far. Of their results, it may read only
  /// scalars, which each thread has computed for itself.
  bool accepts(const EmittedKernel &kernel) const;
  void add(EmittedKernel kernel) { members.push_back(std::move(kernel)); }
  /// One kernel for all, which is not normalized. Leaves none.
  EmittedKernel take();

private:
  /// The store that gives the buffer its only element without rounding it, or null.
  kernel::StoreOp scalarIn(mlir::Value buffer) const;

  std::vector<EmittedKernel> members;
};

} // namespace onnxc::fusion
