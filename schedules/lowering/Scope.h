// One place in a kernel's loop nest: where each loop stands, and the values known there.
#pragma once

#include "schedules/Footprint.h"
#include "schedules/lowering/Evaluator.h"

namespace onnxc::schedules {

/// An axis with no serial loop has its position from the start, so that its values stay in
/// registers from one reduction to the next.
class Scope final : private Evaluator::Provider {
public:
  using Values = KernelBuilder::Values;
  using Body = llvm::function_ref<Values(Scope &, mlir::ValueRange carried)>;

  /// The outermost one, after the launch is set.
  explicit Scope(KernelBuilder &builder);
  /// For a nested region.
  Scope(const Scope &outer);
  Scope &operator=(const Scope &) = delete;

  /// Runs `body` in the serial loops of these axes, or in place if they have none. It is going to
  /// evaluate `roots`; what they need from outside the loops is evaluated first.
  Values sweep(AxisSet axes, mlir::ValueRange roots, mlir::ValueRange initial, Body body);
  /// The same for the parallel loops.
  void sweepParallel(llvm::function_ref<void(Scope &)> body);

  /// Whether the loops of these axes are within their extents.
  sym::Cond validity(AxisSet axes) const;
  /// The same for all parallel loops, those that walk no axis included.
  sym::Cond parallelValidity() const;
  /// The dims of the loops that these inner axes keep in registers.
  Dims dimsAlong(AxisSet axes) const;
  /// The thread units that run these inner axes.
  llvm::SmallVector<LaunchUnit> unitsAlong(AxisSet axes) const;
  const sym::Expr &position(Loop leaf) const { return *positions[static_cast<unsigned>(leaf)]; }
  bool isPlaced(mlir::Operation *op, Placement::Kind kind) const;

  KernelBuilder &builder;
  const Schedule &schedule;
  Evaluator values;

private:
  bool provides(mlir::Operation *op) const override;
  void provide(mlir::Operation *op, Evaluator &evaluator) override;

  bool isSerial(Loop leaf) const;
  Loops serialLoopsOf(AxisSet axes) const;
  sym::Cond validity(Loop loop) const;
  void bind(AxisSet axes);
  Values nest(llvm::ArrayRef<Loop> loops, mlir::ValueRange roots, mlir::ValueRange initial,
              Body body);
  void hoist(mlir::ValueRange roots, AxisSet varying);
  void stage(const Placement &placement);
  void forgetInlineValues();

  Positions positions;
  /// The shared memory that holds each placed value here.
  llvm::DenseMap<mlir::Value, mlir::Value> staged;
};

} // namespace onnxc::schedules
