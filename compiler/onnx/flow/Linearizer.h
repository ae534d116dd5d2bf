// What `linearize` works with. LinearizeRegions.cpp has its branches and loops.
#pragma once

#include "compiler/onnx/flow/Linearize.h"
#include "ir/graph/Builder.h"
#include "runtime/format/Model.h"

#include "llvm/Support/SaveAndRestore.h"

namespace onnxc::importer {

class Linearizer : public mlir::OpBuilder::Listener {
public:
  using Expr = sym::Expr;
  using Values = llvm::SmallVector<mlir::Value>;

  Linearizer(Draft &draft, const Residence &residence, Expr seed)
      : draft(draft), residence(residence), seed(std::move(seed)),
        ops(mlir::OpBuilder::atBlockEnd(&draft.function.front(), this)),
        b(ops, ops.getUnknownLoc(), noFacts), i64(ops.getI64Type()) {}

  LinearFlow run() &&;

private:
  /// A region, and what holds at its last cut.
  struct Place {
    unsigned scope = 0;
    std::vector<graph::Requirement> requirements;
  };

  void notifyOperationInserted(mlir::Operation *op, mlir::OpBuilder::InsertPoint) override {
    draft.scopes[op] = place.scope;
  }

  //===- Instructions -===//

  Recorded &emit(format::FlowOp op, llvm::ArrayRef<mlir::Value> reads = {},
                 llvm::ArrayRef<mlir::Value> writes = {}, llvm::ArrayRef<Expr> sizes = {},
                 llvm::ArrayRef<Expr> variables = {});
  Recorded &newCut();
  Recorded &cut();
  mlir::Value addRegister(llvm::ArrayRef<Expr> shape, mlir::Type element);
  /// Registers with the values, which segments from here on can read.
  Values hold(llvm::ArrayRef<mlir::Value> values);
  void reserve(llvm::ArrayRef<mlir::Value> registers);
  /// An op of its own, whose result can have a memory of its own.
  mlir::Value copyOf(mlir::Value value, llvm::ArrayRef<Expr> shape);
  mlir::Value copyOf(mlir::Value value) { return copyOf(value, graph::typeOf(value).getShape()); }

  /// The registers have been reserved.
  static void write(Recorded &call, llvm::ArrayRef<mlir::Value> values,
                    llvm::ArrayRef<mlir::Value> registers);
  static Expr asNumber(const sym::Cond &condition) { return sym::select(condition, 1, 0); }
  mlir::Value vectorOf(llvm::ArrayRef<Expr> sizes) {
    return b.sizes(sizes, std::ssize(sizes), i64);
  }

  /// A register for variables on the device, after `skipped` other elements.
  mlir::Value addHome(llvm::ArrayRef<Expr> variables, int64_t skipped = 0);
  mlir::Location nameOfNode() { return mlir::NameLoc::get(ops.getStringAttr(node)); }

  void lower(Recorded &step);
  /// Leaves the region's place, until the result is dropped.
  [[nodiscard]] std::unique_ptr<llvm::SaveAndRestore<Place>> lower(Region &region);

  //===- Sizes on the device -===//

  /// The message names its node already.
  graph::Tensor check(graph::Tensor holds, graph::Tensor value, llvm::StringRef message,
                      const Expr &shown);
  /// A segment before the call's checks what the CPU cannot, and else closes the gate.
  void lowerCall(Recorded &call);
  void openGate();
  /// A value that is out of its range becomes 0, so that kernels stay within their buffers.
  void lowerRead(const Recorded &read);
  void lowerDraw(const Recorded &set);
  /// The caller gets the outputs' real shapes from the device.
  void addShapes(Recorded &end);

  //===- Regions -===//

  void measure(llvm::ArrayRef<mlir::Value> registers, llvm::ArrayRef<Expr> variables);
  /// The dimensions of a region's results that vary on the device.
  graph::Shape lengthsOf(const Recorded &step) const;
  /// What those become if the results take these values.
  graph::Shape lengthsFrom(const Recorded &step, llvm::ArrayRef<mlir::Value> values) const;
  /// The value in the terms of the result that takes it, but for the dimensions that vary.
  mlir::Value conform(const Recorded &step, mlir::Value merged, mlir::Value value);
  /// Gives the values to a region's results, and to `vector` the lengths after `first`.
  void yield(const Recorded &step, llvm::ArrayRef<mlir::Value> values, mlir::Value vector,
             graph::Shape first = {});
  size_t jumpUnless(const sym::Cond &condition);
  size_t jump() { return jumpUnless(sym::Cond::constant(false)); }
  void land(size_t from) { steps[from].number = std::ssize(steps); }

  void lowerIf(Recorded &branch);
  static sym::Cond isBelowCount(const Recorded &loop, const Expr &round);
  void lowerLoopOnCpu(Recorded &loop);
  /// Its vector has whether it goes on, the round and the lengths. A round ends with two segments:
  /// one computes from the old values, and the next overwrites them.
  void lowerLoopOnDevice(Recorded &loop);
  /// The step that moves what a loop's body computed to its yields.
  static Recorded &keeperOf(Region &body);
  /// Null unless `next` is `old` and then one part, and leaves the elements of `old` where they
  /// are.
  static graph::ConcatOp appendTo(mlir::Value old, mlir::Value next);
  /// `added` has one axis less than `old` if it is an entry of a stack.
  mlir::Value append(mlir::Value old, mlir::Value added, int64_t axis);

  Draft &draft;
  const Residence &residence;
  Expr seed;
  mlir::OpBuilder ops;
  /// The ops that check the facts must not be simplified by them.
  sym::Analyzer noFacts;
  graph::Builder b;
  mlir::Type i64;
  LinearFlow flow;
  std::vector<Recorded> &steps = flow.steps;
  Place place;
  std::string node;
  /// Requirements that were checked as their variable was read.
  std::vector<sym::Cond> settled;
};

} // namespace onnxc::importer
