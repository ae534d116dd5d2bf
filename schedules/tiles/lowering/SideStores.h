// Stores that need none of a tile program's sums, such as the copy of a decoder's cache. They get
// blocks of their own, after the others: a decoder's few heads leave most of the GPU free for them.
#pragma once

#include "schedules/tiles/lowering/Emitter.h"

namespace onnxc::schedules {

/// In whole clusters.
sym::Expr blocksForSideStores(const Emitter &e);
/// With its own wait.
void lowerSideStores(const Emitter &e, const sym::Expr &block);

} // namespace onnxc::schedules
