// A small array of scalars in one thread's registers.
#pragma once

#include "ir/symbolic/Expr.h"

#include "mlir/IR/Value.h"

namespace onnxc::schedules {

/// One direction of a tile. Expressions use its symbol as they would a loop's counter.
struct Dim {
  unsigned id;
  sym::Expr symbol;
  int64_t extent;
};

/// By ascending id.
using Dims = llvm::SmallVector<Dim, 2>;
Dims unite(const Dims &a, const Dims &b);
Dims without(const Dims &a, const Dims &b);

/// A position along some dims, and at 0 along the others.
class Point {
public:
  int64_t operator[](const Dim &dim) const {
    return dim.id < positions.size() ? positions[dim.id] : 0;
  }
  void set(const Dim &dim, int64_t position);
  /// The positions, by their dims' symbols.
  sym::Substitution along(const Dims &dims) const;

private:
  llvm::SmallVector<int64_t, 16> positions;
};

/// Every position along `dims`, the last fastest, with the other positions as in `origin`.
std::vector<Point> pointsOf(const Dims &dims, const Point &origin = {});

/// It is the same at every position of a dim that it does not have.
struct Tile {
  Dims dims;
  /// In the order of `pointsOf(dims)`.
  llvm::SmallVector<mlir::Value, 8> values;

  mlir::Value at(const Point &point) const;
  /// The values at `pointsOf(wider)`.
  llvm::SmallVector<mlir::Value> over(const Dims &wider) const;
};

} // namespace onnxc::schedules
