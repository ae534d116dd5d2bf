#include "ir/loop/LoopOps.h"

#include "ir/loop/LoopOpsDialect.cpp.inc"

#define GET_OP_CLASSES
#include "ir/loop/LoopOpsOps.cpp.inc"

void onnxc::loop::LoopDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/loop/LoopOpsOps.cpp.inc"
      >();
}
