// Writes the code for a kernel's values and stores, a register tile at a time.
//
// This gives eight neighbours along `k`, from a row and a column that a template passes in:
//
//   Dim lane = builder.addDim(8);
//   sym::Expr row = builder.indices.name(arguments[0], paddedRows);
//   sym::Expr first = builder.indices.name(arguments[1], paddedColumns, /*multiple=*/8);
//   Evaluator evaluator(builder);
//   evaluator.bind(m, row, row < rows);
//   evaluator.bind(k, first + lane.symbol, first < columns); // If 8 divides `columns`.
//   SmallVector<Value> eight = evaluator.evaluate(dot.getLhs()).over({lane});
#pragma once

#include "schedules/Footprint.h"
#include "schedules/lowering/KernelBuilder.h"

namespace onnxc::schedules {

/// It remembers the values that it has built, so a nested region needs a copy of its own.
class Evaluator {
public:
  explicit Evaluator(KernelBuilder &builder);

  /// Puts an axis at a position, which may use dims. Where `valid` is false the position may be out
  /// of range: loads then give 0, and nothing is stored.
  /// Values that depend on the axis are forgotten.
  void bind(unsigned axis, const sym::Expr &position, const sym::Cond &valid = {});
  /// Binds axes to one position that counts all their points, the last axis fastest.
  void bindFused(AxisSet axes, const sym::Expr &position, const sym::Cond &valid = {});
  /// Gives a subscript of the bound axes a name, under which formulas may then use it.
  void pin(kernel::SubscriptOp subscript);
  void unbind(AxisSet axes);
  const kernel::Axes &axes() const { return builder->kernel.axes(); }
  Indices &indices() const { return builder->indices; }
  AxisSet bound() const { return boundAxes; }
  /// The dims that these axes' positions use.
  Dims dimsOf(AxisSet axes) const;

  /// Uses this tile for the value, after the axes are bound. A reduction must be given this way,
  /// or by a provider.
  void set(mlir::Value value, Tile tile);
  bool has(mlir::Value value) const { return tiles.contains(value); }
  void forget(mlir::Value value) { tiles.erase(value); }

  /// Supplies values in some other way than from their operands.
  class Provider {
  public:
    virtual ~Provider() = default;
    virtual bool provides(mlir::Operation *op) const = 0;
    /// Calls `evaluator.set`.
    virtual void provide(mlir::Operation *op, Evaluator &evaluator) = 0;
  };
  void setProvider(Provider *newProvider) { provider = newProvider; }

  /// All the loads come before the arithmetic, so that they are in flight together.
  void evaluateAll(mlir::ValueRange values);
  Tile evaluate(mlir::Value value);
  /// Where a load reads, when no position uses a dim.
  Element locate(kernel::LoadOp load);
  /// A formula of the axes, at their positions.
  sym::Expr here(const sym::Expr &formula) const { return formula.substitute(positions); }
  sym::Cond maskOf(kernel::StoreOp store) const { return store.getMask().substitute(positions); }
  /// Stores at each point of the tile where the axes are valid and `guard` holds.
  void store(kernel::StoreOp store, const sym::Cond &guard = {});

private:
  const Tile &tileOf(mlir::Value value) const;
  void build(mlir::Operation *op);
  Tile buildApply(kernel::ApplyOp apply);
  Tile buildLoad(kernel::LoadOp load);
  void report(kernel::CheckOp check);
  sym::Cond validity(AxisSet axes) const;
  /// `element` at each point of `dims`, to which it adds those that it needs.
  std::vector<Element> spread(const Element &element, const sym::Cond &guard,
                              mlir::ValueRange subscripts, Dims &dims);

  KernelBuilder *builder;
  Provider *provider = nullptr;
  AxisSet boundAxes;
  sym::Substitution positions;
  std::vector<sym::Cond> valid;
  llvm::DenseMap<mlir::Value, Tile> tiles;
  /// By a subscript's definition and one of its values.
  llvm::DenseMap<std::pair<mlir::Value, mlir::Value>, sym::Expr> subscriptNames;
};

} // namespace onnxc::schedules
