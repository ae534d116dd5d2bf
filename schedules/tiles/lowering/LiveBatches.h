// Where a kernel stores only the first entries of its batch, as many as data says, the tiles of the
// others are skipped.
#pragma once

#include "schedules/tiles/lowering/Emitter.h"

namespace onnxc::schedules {

/// How many entries are stored, if the kernel is such a one. It then waits, to read that.
std::optional<sym::Expr> readLiveBatches(const Emitter &e);

} // namespace onnxc::schedules
