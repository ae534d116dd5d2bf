// What rules and the lowering ask about a kernel.def. Ops that no store needs are left out.
#pragma once

#include "ir/kernel/Axes.h"

namespace onnxc::schedules {

using kernel::AxisSet;

/// A load or a store.
struct MemoryAccess {
  mlir::Operation *op;
  kernel::BufferType buffer;
  sym::Expr offset;
  sym::Cond mask;
  /// Those behind subscripts included.
  AxisSet axes;

  bool isStore() const { return mlir::isa<kernel::StoreOp>(op); }
  bool isWeight() const { return buffer.getAccess() == Access::Weight; }
  /// Its position depends on data.
  bool isIndirect() const { return !isStore() && op->getNumOperands() > 1; }
  int64_t elementBytes() const { return graph::byteWidth(buffer.getElementType()); }
  /// Of a load.
  mlir::Value result() const { return op->getResult(0); }
};

class Kernel {
public:
  explicit Kernel(kernel::DefOp def) : Kernel(def, kernel::typicalSizes(def)) {}
  Kernel(kernel::DefOp def, sym::Valuation typical);

  kernel::DefOp def() const { return definition; }
  const kernel::Axes &axes() const { return allAxes; }

  /// These are in program order.
  llvm::ArrayRef<mlir::Operation *> ops() const { return liveOps; }
  llvm::ArrayRef<MemoryAccess> accesses() const { return allAccesses; }
  llvm::ArrayRef<mlir::Operation *> reductions() const { return allReductions; }
  llvm::ArrayRef<kernel::StoreOp> stores() const { return allStores; }

  /// What the stores write, and their subscripts.
  static llvm::SmallVector<mlir::Value> valuesOf(llvm::ArrayRef<kernel::StoreOp> stores);
  /// The ops that `roots` need, and those that define them, in program order. The walk neither
  /// takes nor passes an op for which `isKnown` holds.
  static llvm::SmallVector<mlir::Operation *>
  cone(mlir::ValueRange roots, llvm::function_ref<bool(mlir::Operation *)> isKnown = nullptr);
  llvm::SmallVector<MemoryAccess> loadsBehind(mlir::Value value) const;
  bool readsOnlyWeights(mlir::Value value) const;
  /// The nearest ones, which may be the value itself.
  static llvm::SmallVector<mlir::Value> reductionsBehind(mlir::Value value);
  /// The load whose result this is, converts aside, or null.
  static kernel::LoadOp loadOf(mlir::Value value);
  /// The op that defines the value if it applies `fn`, or null.
  static kernel::ApplyOp applied(mlir::Value value, ScalarFn fn);
  /// Whether the value, which may be null, is that constant.
  static bool isInteger(mlir::Value value, int64_t number);

  /// The reductions that can share this one's loops, itself included: they loop over the same axes,
  /// and none needs another.
  llvm::SmallVector<mlir::Operation *> siblingsOf(mlir::Operation *reduction) const;
  /// The inner axes, in sets that every reduction and store loops over either whole or not at all.
  llvm::ArrayRef<AxisSet> innerGroups() const { return groups; }

  /// As in the printed kernel, where value 3 is "%3".
  int64_t numberOf(mlir::Value value) const;
  mlir::Value valueNumbered(int64_t number) const;
  std::string nameOf(mlir::Value value) const;
  /// Null if there is none.
  mlir::Value valueNamed(std::string_view name) const;

  /// An estimate, for choosing among right schedules.
  int64_t typical(const sym::Expr &expr) const;
  const sym::Valuation &typicalSizes() const { return usualSizes; }
  /// How many elements a step along the axis usually moves. Also an estimate.
  int64_t typicalStride(const MemoryAccess &access, unsigned axis) const;
  /// The axis along which the access is usually contiguous.
  std::optional<unsigned> contiguousAxis(const MemoryAccess &access) const;

private:
  void groupInnerAxes();

  kernel::DefOp definition;
  kernel::Axes allAxes;
  sym::Valuation usualSizes;
  llvm::SmallVector<mlir::Operation *> liveOps, allReductions;
  llvm::SmallVector<MemoryAccess, 0> allAccesses;
  llvm::SmallVector<kernel::StoreOp> allStores;
  llvm::SmallVector<AxisSet> groups;
  /// The length of the longest chain of reductions that ends in the op.
  llvm::DenseMap<mlir::Operation *, unsigned> depths;
};

} // namespace onnxc::schedules
