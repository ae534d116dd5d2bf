// What a tile program is written with. ir/tile/TileOps.td says what each op means.
#pragma once

#include "ir/tile/TileOps.h"
#include "schedules/Schedule.h"
#include "schedules/tiles/Views.h"

namespace onnxc::schedules {

using tile::Dimension;

/// The kernel's axes, by dimension. Other parallel axes are a batch.
struct Dimensions {
  AxisSet rows, columns, terms, features;

  AxisSet operator[](Dimension dimension) const {
    return std::array{rows, columns, terms, features}[static_cast<size_t>(dimension)];
  }
};

/// The terms that a row sees. Neither end falls as a row's axes grow.
struct Band {
  sym::Expr first, end;

  /// The kernel's subscripts that the ends use.
  llvm::SmallVector<mlir::Value> subscripts(const Kernel &kernel) const;
};

class TileBuilder {
public:
  using Tiles = llvm::SmallVector<mlir::Value>;

  TileBuilder(Schedule &s, tile::Math math, const Dimensions &dimensions,
              const std::optional<Band> &band = {});

  /// A tile of one of the kernel's values, by the fastest view that it can prove. That may cost a
  /// guard.
  mlir::Value load(mlir::Value value, Dimension first, Dimension second);
  /// As `load`, for a quantized weight whose codes are widened in registers. Null for any other.
  mlir::Value widen(mlir::Value value, Dimension first, Dimension second);
  /// Sums in rows by columns.
  mlir::Value zeros();
  mlir::Value emptySoftmax();
  mlir::Value emptySquares();
  /// `step` gets the carried values, and returns the next ones.
  Tiles pipeline(mlir::ValueRange initial, llvm::function_ref<Tiles(mlir::ValueRange)> step);
  /// `lhs` may be sums of an earlier contraction.
  mlir::Value contract(mlir::Value lhs, mlir::Value rhs, mlir::Value into = nullptr);
  /// `value` is the kernel's sum of the squares of the whole rows.
  mlir::Value squares(mlir::Value tile, mlir::Value into, mlir::Value value);
  /// The kernel's `value`, if the kernel's `given` has the tile's elements.
  mlir::Value map(mlir::Value tile, mlir::Value given, mlir::Value value);
  /// Gives the weights, and the softmax after them.
  std::pair<mlir::Value, mlir::Value> softmax(mlir::Value scores, mlir::Value before, float scale);
  mlir::Value rescale(mlir::Value sums, mlir::Value softmax);
  /// Ends the program. The tiles have the elements of the kernel's `values`.
  mlir::OwningOpRef<tile::ProgramOp> store(mlir::ValueRange tiles, mlir::ValueRange values,
                                           mlir::Value softmax = nullptr, bool nanIsZero = false,
                                           mlir::Value sink = nullptr);

private:
  template <typename Op, typename... Args>
  Op create(Args &&...args) {
    return builder.create<Op>(program->getLoc(), std::forward<Args>(args)...);
  }
  mlir::IntegerAttr numberOf(mlir::Value value);
  tile::TileType typeFor(tile::Home home, mlir::Type element, Dimension first, Dimension second);
  mlir::Type sumType();
  mlir::Type floatType();
  mlir::Value load(const Viewed &viewed, mlir::Type element, Dimension first, Dimension second);

  Schedule &s;
  tile::Math math;
  Dimensions dimensions;
  mlir::OpBuilder builder;
  mlir::OwningOpRef<tile::ProgramOp> program;
};

} // namespace onnxc::schedules
