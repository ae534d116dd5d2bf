// From loop IR to CUDA C++, and from there to code for a GPU or the CPU.
#pragma once

#include "ir/loop/LoopOps.h"
#include "ir/target/Target.h"

#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace onnxc::codegen {

/// One translation unit. It includes headers of compiler/codegen/device/ by their bare names.
std::string emitCuda(llvm::ArrayRef<loop::KernelOp> kernels);

enum class CodeKind { Cubin, Ptx, HostLibrary };

struct BuiltCode {
  struct Kernel {
    /// In `objects`.
    unsigned object;
    /// What to look up there. Kernels with the same code share one.
    std::string symbol;
  };
  /// The bytes of each cubin, shared library or PTX text. PTX ends with its zero byte.
  std::vector<std::string> objects;
  /// In the order given.
  std::vector<Kernel> kernels;
};

/// Compiles on `threads` threads, or with 0 on one a core. The result does not depend on that.
/// PTX is meant for later GPUs, so a kernel with `exactSm` is an error there.
llvm::Expected<BuiltCode> buildKernels(llvm::ArrayRef<loop::KernelOp> kernels, const Target &target,
                                       CodeKind kind, unsigned threads);

} // namespace onnxc::codegen
