// The operators that we lower ourselves. Others expand from their ONNX function body, if any.
#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

struct OpLowering {
  /// With its domain, unless that is the default one: "com.microsoft.Gelu".
  llvm::StringLiteral op;
  /// The schema versions that `lower` was written for. An operator that ONNX lacks has version 1.
  std::initializer_list<int> versions;
  /// Gives the first output, and sets any others. Only an operator of ONNX's own has a schema
  /// that has vetted its inputs.
  Tensor (*lower)(Node &, Builder &);
  /// For the manual: what `lower` refuses.
  llvm::StringLiteral limits = "";
  /// Its inputs may be sequences or optionals, so `lower` must check their types itself.
  bool takesLists = false;
};

const OpLowering *findLowering(llvm::StringRef op);

/// The manual's page of operators.
std::string describeTable();

// Each file in ops/ holds one of these.
llvm::ArrayRef<OpLowering> activationOps();
llvm::ArrayRef<OpLowering> arithmeticOps();
llvm::ArrayRef<OpLowering> attentionOps();
llvm::ArrayRef<OpLowering> cachedAttentionOps();
llvm::ArrayRef<OpLowering> controlOps();
llvm::ArrayRef<OpLowering> convolutionOps();
llvm::ArrayRef<OpLowering> einsumOps();
llvm::ArrayRef<OpLowering> expertOps();
llvm::ArrayRef<OpLowering> fusionOps();
llvm::ArrayRef<OpLowering> gatherOps();
llvm::ArrayRef<OpLowering> generatorOps();
llvm::ArrayRef<OpLowering> matmulOps();
llvm::ArrayRef<OpLowering> normalizationOps();
llvm::ArrayRef<OpLowering> orderingOps();
llvm::ArrayRef<OpLowering> packedAttentionOps();
llvm::ArrayRef<OpLowering> poolingOps();
llvm::ArrayRef<OpLowering> quantizationOps();
llvm::ArrayRef<OpLowering> quantizedFusionOps();
llvm::ArrayRef<OpLowering> randomOps();
llvm::ArrayRef<OpLowering> recurrentOps();
llvm::ArrayRef<OpLowering> reductionOps();
llvm::ArrayRef<OpLowering> reshapingOps();
llvm::ArrayRef<OpLowering> resizeOps();
llvm::ArrayRef<OpLowering> retiredOps();
llvm::ArrayRef<OpLowering> samplingOps();
llvm::ArrayRef<OpLowering> scatterOps();
llvm::ArrayRef<OpLowering> sequenceOps();
llvm::ArrayRef<OpLowering> signalOps();
llvm::ArrayRef<OpLowering> slicingOps();

} // namespace onnxc::importer
