// Builds alike values, the siblings, again as one batch. BatcherOps.cpp has the rule for each op.
//
// A batch has a first axis for the siblings. An axis along which their sizes differ is *ragged*: it
// has room for their bound, and past a sibling's own size it may hold anything.
#pragma once

#include "compiler/onnx/ops/Routines.h"

namespace onnxc::importer {

class Batcher {
public:
  /// One for each sibling.
  using Values = llvm::SmallVector<mlir::Value>;
  using Sizes = llvm::SmallVector<Expr>;

  /// Thrown for siblings that make no batch.
  struct Unlike {};

  static Sizes dimsOf(llvm::ArrayRef<mlir::Value> values, int64_t axis);
  static bool isRagged(llvm::ArrayRef<mlir::Value> values, int64_t axis);
  static bool isRaggedFrom(llvm::ArrayRef<mlir::Value> values, int64_t first);

  Batcher(graph::Builder &b, FlowBuilder &flow, int64_t count)
      : b(b), flow(flow), count(count), i64(b.ops().getI64Type()),
        definitions(graph::Sizes::of(b.function()).definitions),
        typical(graph::typicalSizes(b.function())) {}

  Tensor batch(const Values &values);

  /// [siblings, room]: true within each one's own size.
  Tensor isOwn(const Sizes &sizes) { return b.iota(roomOf(sizes)) < column(sizes, 2); }

private:
  static void expect(bool holds);

  //===- Sizes -===//

  /// For each size, the variables that not all of them have, in the order in which they were read.
  /// Definitions that hide those are written out.
  llvm::SmallVector<llvm::SmallVector<std::string>> ownVariables(Sizes &sizes) const;
  Expr roomOf(Sizes sizes) const;
  Shape roomOf(const Values &values) const;
  /// A vector of the sizes.
  Tensor stack(Sizes sizes);
  /// The same along the first of `rank` axes.
  Tensor column(const Sizes &sizes, int64_t rank);
  Tensor evaluate(const Expr &size, const std::map<std::string, Tensor> &vectors);
  Tensor evaluate(const sym::Cond &condition, const std::map<std::string, Tensor> &vectors);

  //===- Tensors -===//

  /// Equal sizes that are spelled differently may have different bounds.
  Tensor fit(Tensor x, llvm::ArrayRef<Expr> room);
  Tensor rowsOf(Tensor x) { return b.reshape(x, {count, sym::product(x.shape().drop_front())}); }

  /// The siblings' axis joins the next one, which routines take as their own batch.
  Tensor joinFirstAxes(Tensor x) { return b.regroup(x, 0, 2, x.dim(0) * x.dim(1)); }
  Tensor splitFirstAxis(Tensor x, const Expr &own) { return b.regroup(x, 0, 1, {count, own}); }

  /// With `fill` past each sibling's own size along these axes.
  Tensor filled(const Values &values, llvm::ArrayRef<int64_t> axes, const graph::Operand &fill);

  //===- Ops -===//

  Tensor rebuild(const Values &values, llvm::ArrayRef<Expr> room);
  Tensor rebuild(graph::SizesOp op, const Values &values, llvm::ArrayRef<Expr> room);
  Tensor rebuild(graph::ElementwiseOp op, const Values &values, llvm::ArrayRef<Expr> room);
  Tensor rebuild(graph::BroadcastOp, const Values &values, llvm::ArrayRef<Expr> room);
  Tensor rebuild(graph::ReshapeOp, const Values &values, llvm::ArrayRef<Expr> room);
  Tensor rebuild(graph::SliceOp op, const Values &values, llvm::ArrayRef<Expr> room);
  Tensor rebuild(graph::GatherOp op, const Values &values, llvm::ArrayRef<Expr> room);
  Tensor rebuild(graph::ReduceOp op, const Values &values, llvm::ArrayRef<Expr>);
  Tensor rebuild(graph::ScatterOp op, const Values &values, llvm::ArrayRef<Expr> room);
  Tensor rebuild(routine::ScanOp op, const Values &values, llvm::ArrayRef<Expr>);
  /// What fills the room sorts last, since it is later than any element that is equal to it.
  Tensor rebuildSort(const Values &values, llvm::ArrayRef<Expr> room);
  Tensor rebuild(routine::SuppressOp op, const Values &values, llvm::ArrayRef<Expr> room);

  graph::Builder &b;
  FlowBuilder &flow;
  int64_t count;
  mlir::Type i64;
  std::vector<graph::Definition> definitions;
  sym::Valuation typical;
  /// Null for siblings that make none.
  std::map<std::vector<const void *>, Tensor> batches;
  int depth = 0;
};

} // namespace onnxc::importer
