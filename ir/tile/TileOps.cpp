#include "ir/tile/TileOps.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "ir/tile/TileEnums.cpp.inc"
#include "ir/tile/TileOpsDialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/tile/TileOpsTypes.cpp.inc"
#define GET_OP_CLASSES
#include "ir/tile/TileOpsOps.cpp.inc"

void onnxc::tile::TileDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "ir/tile/TileOpsTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "ir/tile/TileOpsOps.cpp.inc"
      >();
}
