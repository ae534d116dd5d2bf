// The operators that we lower ourselves. Others expand from their ONNX function body, if any.
#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

struct OpLowering {
  /// With its domain, unless that is the default one: "com.microsoft.Gelu".
  llvm::StringLiteral op;
  /// The schema versions that `lower` was written for. An operator that ONNX lacks has version 1.
  std::initializer_list<int> versions;
  /// Gives the first output, and sets any others. ONNX's schema has vetted the inputs' types.
  Tensor (*lower)(Node &, Builder &);
  /// For the manual: what `lower` refuses.
  llvm::StringLiteral limits = "";
};

const OpLowering *findLowering(llvm::StringRef op);

// Each file in ops/ holds one of these.
llvm::ArrayRef<OpLowering> activationOps();
llvm::ArrayRef<OpLowering> arithmeticOps();
llvm::ArrayRef<OpLowering> convolutionOps();
llvm::ArrayRef<OpLowering> gatherOps();
llvm::ArrayRef<OpLowering> generatorOps();
llvm::ArrayRef<OpLowering> matmulOps();
llvm::ArrayRef<OpLowering> normalizationOps();
llvm::ArrayRef<OpLowering> poolingOps();
llvm::ArrayRef<OpLowering> reductionOps();
llvm::ArrayRef<OpLowering> reshapingOps();
llvm::ArrayRef<OpLowering> slicingOps();

} // namespace onnxc::importer
