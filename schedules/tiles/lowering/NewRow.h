// The row of a cache that a decoding step replaces. A tile copies the others, and computes this
// one.
#pragma once

#include "schedules/tiles/lowering/Place.h"

namespace onnxc::schedules {

struct NewRow {
  /// Empty unless the load is of such a cache.
  static std::optional<NewRow> of(const Emitter &e, const TileLoad &load);

  /// Whether the bound axes are in it.
  sym::Cond isAt(Evaluator &values) const;

  kernel::TestOp test;
  mlir::Value value;
  /// Among the terms, as a formula of the batch. With pages, only the test finds it.
  std::optional<sym::Expr> position;
};

/// Brings the first rows of such caches into the L2 cache, while the block still reads its lengths.
void prefetchFirstRows(const Emitter &e, const Place &place);

} // namespace onnxc::schedules
