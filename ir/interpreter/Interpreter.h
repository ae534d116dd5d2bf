// What the graph's primitives compute. It folds constants, and is the tests' reference.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc::graph {

/// The result of a graph op, where `sizes` has each symbol that it uses. An op that only moves
/// elements takes operands of any element type.
Constant evaluate(mlir::Operation *op, llvm::ArrayRef<Constant> operands,
                  const sym::Valuation &sizes = {});

/// Roughly how many steps `evaluate` takes for an op of static shapes; 0 if its result is pending.
double workOf(mlir::Operation *op);

/// Runs a function of graph ops. Throws InvalidOperands for inputs that it does not take.
std::vector<Constant> interpret(mlir::func::FuncOp function, llvm::ArrayRef<Constant> inputs);

} // namespace onnxc::graph
