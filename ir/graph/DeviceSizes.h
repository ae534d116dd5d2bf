// The sizes of a segment that only the device knows. The CPU knows a bound on each, and plans
// memory and grids for that. Kernels read the real one, and tensors are dense at their real sizes.
//
//   graph.device_sizes = [["data1", argument, element]]
//   graph.gate = argument
#pragma once

#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"
#include "ir/symbolic/Interval.h"

namespace onnxc::graph {

struct DeviceSizes {
  /// The symbol's value is an element of an argument of i64.
  struct Source {
    std::string symbol;
    int64_t argument, element;
  };

  std::vector<Source> sources;
  /// An argument that is 0 once a requirement has failed on the device. Kernels then do nothing.
  std::optional<int64_t> gate;
  /// The results' shapes as other segments know them, whatever passes make of their types.
  std::vector<Shape> results;

  static DeviceSizes of(mlir::func::FuncOp function);
  void store(mlir::func::FuncOp function) const;
};

/// Those of the sources, and those that are defined from them.
sym::SymbolSet symbolsOnDevice(mlir::func::FuncOp function);

/// A kernel is told which of its `sizes` are on the device, since no guard can test those.
void markSizesOnDevice(mlir::Operation *kernel, llvm::ArrayRef<sym::Expr> sizes,
                       const sym::SymbolSet &onDevice);
sym::SymbolSet sizesOnDevice(mlir::Operation *kernel);

} // namespace onnxc::graph
