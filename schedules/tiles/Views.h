// Finds the fastest way for a value of the kernel to become a tile.
#pragma once

#include "ir/tile/TileOps.h"
#include "schedules/Schedule.h"

namespace onnxc::schedules {

/// The operands of a tile.load.
struct Viewed {
  tile::View view;
  mlir::Value value;
  kernel::LoadOp source;
  std::optional<sym::Expr> copied;
  bool nibbles = false;
};

/// For a tile of elements that a buffer would store as `element`. It may cost a guard.
Viewed findView(Schedule &s, mlir::Value value, mlir::Type element, AxisSet contiguous);

/// The same for a tile that may have only a few rows to compute, as the queries and the cache of a
/// decoding step do. Those rows are spread over many threads.
Viewed findAppendedView(Schedule &s, mlir::Value value, mlir::Type element, AxisSet rows,
                        AxisSet contiguous);

/// Of a cache with a new row among its old ones, which is `test ? new : cache`; or null.
kernel::TestOp testForNewRow(mlir::Value value, kernel::LoadOp cache);

/// A weight that is (code - zero) * scale, with codes of 4 or 8 bits in whole packs.
struct Widening {
  Viewed codes;
  /// The zero point may be null.
  mlir::Value scale, zero;
  /// How many neighbouring terms share them, unless all do.
  std::optional<sym::Expr> block;
};
std::optional<Widening> findWidening(Schedule &s, mlir::Value value, AxisSet terms);

} // namespace onnxc::schedules
