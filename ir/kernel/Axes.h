// The axes of a kernel, which of them each value depends on, and what is known about them.
#pragma once

#include "ir/kernel/KernelOps.h"
#include "ir/symbolic/Analyzer.h"

#include <bit>

namespace onnxc::kernel {

/// Axes by their number in `Axes`.
class AxisSet {
public:
  static constexpr unsigned kCapacity = 64;

  AxisSet() = default;
  static AxisSet of(unsigned axis) { return AxisSet(uint64_t{1} << axis); }

  bool empty() const { return bits == 0; }
  unsigned size() const { return std::popcount(bits); }
  bool contains(unsigned axis) const { return contains(of(axis)); }
  bool contains(AxisSet other) const { return (other - *this).empty(); }
  bool intersects(AxisSet other) const { return !(*this & other).empty(); }
  /// In ascending order.
  llvm::SmallVector<unsigned> members() const;

  AxisSet operator|(AxisSet other) const { return AxisSet(bits | other.bits); }
  AxisSet operator&(AxisSet other) const { return AxisSet(bits & other.bits); }
  AxisSet operator-(AxisSet other) const { return AxisSet(bits & ~other.bits); }
  AxisSet &operator|=(AxisSet other) { return *this = *this | other; }
  auto operator<=>(const AxisSet &) const = default;

private:
  explicit AxisSet(uint64_t bits) : bits(bits) {}
  uint64_t bits = 0;
};

/// Numbers a kernel's axes in their order, the parallel ones first. The kernel must not change.
class Axes {
public:
  explicit Axes(DefOp def);

  unsigned size() const { return symbols.size(); }
  const sym::Expr &symbol(unsigned axis) const { return symbols[axis]; }
  const sym::Expr &extent(unsigned axis) const { return extents[axis]; }
  /// The number of points.
  sym::Expr extent(AxisSet axes) const;
  AxisSet parallel() const { return parallelAxes; }
  AxisSet inner() const { return innerAxes; }

  /// The axes that appear in it by name; not those behind a subscript.
  AxisSet in(const sym::Expr &expr) const;
  AxisSet in(const sym::Cond &cond) const;
  /// The axes that the value depends on.
  AxisSet of(mlir::Value value) const { return ofOps.lookup(value.getDefiningOp()); }
  /// The same for an op's result. For a store, what its value, offset and mask depend on.
  AxisSet of(mlir::Operation *op) const { return ofOps.lookup(op); }
  /// The inner axes that a reduce, dot, attend or store loops over. Empty for other ops.
  AxisSet loopedBy(mlir::Operation *op) const;

private:
  AxisSet inOwnExpressions(mlir::Operation *op) const;

  llvm::SmallVector<sym::Expr> symbols, extents;
  AxisSet parallelAxes, innerAxes;
  llvm::DenseMap<mlir::Operation *, AxisSet> ofOps;
};

/// A reduce, a dot or an attend.
inline bool isReduction(mlir::Operation *op) { return mlir::isa<ReduceOp, DotOp, AttendOp>(op); }

inline BufferType bufferTypeOf(mlir::Value buffer) {
  return mlir::cast<BufferType>(buffer.getType());
}

/// The type in which a kernel holds an element: f32 for f16 and bf16, else the element's own.
mlir::Type scalarTypeOf(mlir::Type element);

/// Knows the kernel's facts, and that its sizes are not negative.
sym::Analyzer analyzerForSizes(DefOp def);
/// Also knows that each of `axes` is within its extent, and so that the extent is not 0.
sym::Analyzer analyzerFor(DefOp def, AxisSet axes);

sym::Valuation typicalSizes(DefOp def);

} // namespace onnxc::kernel
