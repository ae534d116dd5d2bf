// Turns a draft's regions into jumps, and the variables that stay on the device into tensors.
#pragma once

#include "compiler/onnx/flow/Residence.h"

namespace onnxc::importer {

/// In it, a Call computes its `reads` straight into the memory of its `writes`.
struct LinearFlow {
  /// An element of a register of i64.
  struct Home {
    mlir::Value vector;
    int64_t element;
  };

  std::vector<Recorded> steps;
  /// Of the variables on the device.
  std::map<std::string, Home, std::less<>> homes;
  /// Concats that start with the register that they are written to, and so write only the rest.
  llvm::DenseSet<mlir::Value> appends;
  /// A register that is 0 once a requirement has failed on the device, and the steps that heed it.
  mlir::Value gate;
  size_t firstGated = 0, endOfGated = 0;
};

/// Takes the draft's steps, and adds ops to its function.
LinearFlow linearize(Draft &draft, const Residence &residence, const sym::Expr &seed);

/// Computes values that are read in a row in one segment, unless one needs the other.
void joinReads(LinearFlow &flow, mlir::func::FuncOp function);

} // namespace onnxc::importer
