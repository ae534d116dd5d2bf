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

} // namespace onnxc::importer
