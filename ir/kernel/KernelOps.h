#pragma once

#include "ir/graph/GraphOps.h"

#include "mlir/Interfaces/InferTypeOpInterface.h"

#include "ir/kernel/KernelOpsDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/kernel/KernelOpsTypes.h.inc"
#define GET_OP_CLASSES
#include "ir/kernel/KernelOpsOps.h.inc"
