// Numbers values by how they are computed, so that equal ones are found in a time that is linear.
#pragma once

#include "mlir/IR/Value.h"

#include <map>
#include <vector>

namespace onnxc::importer {

class EqualValues {
public:
  /// The same for all values that the same ops compute from the same arguments.
  mlir::Value leaderOf(mlir::Value value);

private:
  llvm::DenseMap<mlir::Value, mlir::Value> leaders;
  std::map<std::vector<const void *>, mlir::Value> byDefinition;
};

} // namespace onnxc::importer
