// How types, constants and scalar functions are written in CUDA C++, given the prelude.
#pragma once

#include "ir/kernel/KernelOps.h"

#include <string>

namespace onnxc::codegen {

/// Of a scalar, or of the pointer that a buffer is.
std::string spellType(mlir::Type type);
/// Of an element in memory. A bool is a byte there, since a caller's may hold any value.
std::string spellStoredType(mlir::Type element);

/// A literal of exactly that type and value, which needs no parentheses.
std::string spellConstant(mlir::TypedAttr value);

struct ApplyStyle {
  /// Fast f32 functions will do.
  bool approximate = false;
  /// The result is an offset into a buffer or part of one, so it does not overflow.
  bool isOffset = false;
};
std::string spellApply(kernel::ApplyOp op, llvm::ArrayRef<std::string> inputs, ApplyStyle style);

/// An identifier for a kernel. Whatever the name holds, it clashes with nothing in C++ or CUDA.
std::string spellKernelName(llvm::StringRef name);
/// Text that cannot end or continue a line comment.
std::string spellComment(llvm::StringRef text);

/// Whether it is a constant that an approximate division may multiply by the inverse of.
bool hasReciprocal(mlir::Value value);

} // namespace onnxc::codegen
