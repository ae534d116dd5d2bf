// Builds kernels from IR text and launches them, on the CPU or the GPU.
#pragma once

#include "compiler/codegen/Codegen.h"

#include <span>

namespace onnxc::test {

enum class Device { Host, Gpu };

/// Skips the test if that is the GPU and there is none.
Target targetFor(Device device);

/// Memory that a kernel reads or writes.
struct Buffer {
  template <typename T>
  Buffer(std::vector<T> &values) : bytes(std::as_writable_bytes(std::span(values))) {}
  std::span<std::byte> bytes;
};

/// Of a kernel's accesses to its buffers, scratch memory aside.
struct Trace {
  int64_t accessesOutOfBounds, elementsStored;
};

class Program {
public:
  explicit Program(const std::string &ir);

  mlir::ModuleOp module() { return *parsed; }
  llvm::SmallVector<loop::KernelOp> kernels();

  /// Builds all kernels at the first call, which also settles the device. Scratch buffers are
  /// added. Gives the reason if the kernel faults.
  std::optional<std::string> tryRun(Device device, unsigned kernel, llvm::ArrayRef<Buffer> buffers,
                                    const sym::Valuation &sizes = {});
  void run(Device device, unsigned kernel, llvm::ArrayRef<Buffer> buffers,
           const sym::Valuation &sizes = {});

  /// Makes every kernel count its accesses, in one more buffer. Then `runTraced` runs them.
  void traceAccesses();
  Trace runTraced(unsigned kernel, llvm::ArrayRef<Buffer> buffers, const sym::Valuation &sizes);

private:
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> parsed;
  std::optional<codegen::BuiltCode> built;
};

} // namespace onnxc::test
