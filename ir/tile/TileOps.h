#pragma once

#include "ir/graph/GraphOps.h"

#include "ir/tile/TileEnums.h.inc"
#include "ir/tile/TileOpsDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/tile/TileOpsTypes.h.inc"
#define GET_OP_CLASSES
#include "ir/tile/TileOpsOps.h.inc"

namespace onnxc::tile {

inline TileType typeOf(mlir::Value tile) { return mlir::cast<TileType>(tile.getType()); }

/// Whether the instructions of that row of the table take such factors.
bool takes(Math math, mlir::Type element);

} // namespace onnxc::tile
