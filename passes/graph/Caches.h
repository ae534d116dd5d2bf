#pragma once

#include "mlir/IR/Value.h"

namespace onnxc {

/// Whether it is a view of a cache that is updated in place, and so is mostly unused.
bool isUpdatedCache(mlir::Value value);

} // namespace onnxc
