#include "compiler/program/Relatives.h"

#include "runtime/format/Needs.h"

namespace onnxc {

static bool isRelative(const Target &gpu, const Target &code) {
  return !code.isHost && !code.isPortable && !gpu.isHost && code.sm <= gpu.sm &&
         code.sm / 10 == gpu.sm / 10 && !format::isTegra(code.sm) && !format::isTegra(gpu.sm);
}

static bool fits(const Compiled &compiled, size_t program, const Target &gpu) {
  return llvm::all_of(compiled.parts, [&](const std::vector<Program> &programs) {
    return llvm::all_of(programs[program].kernels(), [&](loop::KernelOp kernel) {
      return std::cmp_less_equal(kernel.getSharedBytes(), gpu.sharedBytesPerBlock);
    });
  });
}

std::optional<Target> findSmallerRelative(const Compiled &compiled) {
  for (const Target &gpu : Target::all()) {
    bool hasRelative = false, isServed = false;
    for (auto [program, code] : llvm::enumerate(compiled.targets))
      if (isRelative(gpu, code)) {
        hasRelative = true;
        isServed |= code.sm == gpu.sm || fits(compiled, program, gpu);
      }
    if (hasRelative && !isServed)
      return gpu;
  }
  return std::nullopt;
}

} // namespace onnxc
