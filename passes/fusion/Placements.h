// The buffer that holds each stored value. Buffers are made as they are first asked for.
#pragma once

#include "ir/plan/PlanOps.h"
#include "passes/layout/Strides.h"

namespace onnxc::fusion {

struct Placement {
  mlir::Value buffer;
  layout::Strided view;
};

class Placements {
public:
  /// Buffers are inserted through `builder`, which must outlive this.
  explicit Placements(mlir::OpBuilder &builder) : builder(builder) {}

  Placement of(mlir::Value value);
  /// Its place among the others is that of the first call, so ask for a check's causes before it.
  mlir::Value faultOf(graph::CheckOp check);

private:
  struct ConstantHash {
    size_t operator()(const graph::Constant &constant) const { return hash_value(constant); }
  };

  Placement place(mlir::Value value);
  Placement placeInConcat(mlir::Value part, graph::ConcatOp concat);
  mlir::Value weightOf(const graph::Constant &constant);

  mlir::OpBuilder &builder;
  llvm::DenseMap<mlir::Value, Placement> placed;
  llvm::DenseMap<mlir::Operation *, mlir::Value> faults;
  std::unordered_map<graph::Constant, mlir::Value, ConstantHash> weights;
};

} // namespace onnxc::fusion
