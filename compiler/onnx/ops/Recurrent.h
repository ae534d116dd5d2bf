#pragma once

#include "compiler/Options.h"

#include "mlir/IR/BuiltinOps.h"

namespace onnxc::importer {

/// While it lives, the recurrent layers that are imported into the module know how large a cell the
/// targets keep on the chip. A larger one becomes a loop.
class CellBudget {
public:
  CellBudget(mlir::ModuleOp module, const CompileOptions &options);
  ~CellBudget();
  CellBudget(const CellBudget &) = delete;
  CellBudget &operator=(const CellBudget &) = delete;

  /// How many recurrent weights of that type one direction may have.
  static int64_t weightsFor(mlir::Operation *imported, mlir::Type element);

private:
  mlir::ModuleOp module;
};

} // namespace onnxc::importer
