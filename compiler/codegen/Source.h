// Kernels as CUDA C++ functions, and translation units of them.
#pragma once

#include "ir/loop/LoopOps.h"

#include <set>
#include <string>
#include <vector>

namespace onnxc::codegen {

struct Function {
  /// The first of the kernels that have this code.
  loop::KernelOp kernel;
  std::string symbol;
  std::string definition;
  /// Those of its intrinsics.
  std::set<std::string> headers;
  /// A plugin's text, which goes before it. Empty for a generated kernel.
  llvm::StringRef pluginSource;
};

struct Functions {
  std::vector<Function> distinct;
  /// For each kernel, its function's index.
  std::vector<unsigned> ofKernel;
};

/// A model's layers repeat, so many of its kernels come out the same.
Functions printFunctions(llvm::ArrayRef<loop::KernelOp> kernels);

/// `entries` follow the functions.
std::string translationUnit(llvm::ArrayRef<const Function *> functions,
                            llvm::StringRef entries = {});

} // namespace onnxc::codegen
