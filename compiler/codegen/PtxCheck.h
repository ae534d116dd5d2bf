// A check on what NVRTC's optimizer made of a kernel.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <optional>

namespace onnxc::codegen {

/// A register that some function reads but never writes. Our kernels have none of their own.
std::optional<llvm::StringRef> findUnwrittenRegister(llvm::StringRef ptx);

} // namespace onnxc::codegen
