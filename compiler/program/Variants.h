// A decoder reads prompts and takes steps with one graph, but the two want other kernels. So it is
// compiled again for the shapes of a step. A run takes the first variant whose fixed dimensions it
// has, and else the general program.
#pragma once

#include "ir/symbolic/Analyzer.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace onnxc {

struct Variant {
  mlir::OwningOpRef<mlir::ModuleOp> graph;
  /// What it fixes, such as "batch=1, seq=1".
  std::string sizes;
};

/// `graph` has been through the graph pipeline, so the variants share its weights. There are none
/// unless it attends to state with a number of queries that varies.
std::vector<Variant> stepVariantsOf(mlir::ModuleOp graph);

/// Gives symbols these values throughout the function. False if a requirement rules them out.
bool fixSymbols(mlir::func::FuncOp function, const sym::Substitution &values);

} // namespace onnxc
