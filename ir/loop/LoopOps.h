#pragma once

#include "ir/kernel/KernelOps.h"

#include "ir/loop/LoopOpsDialect.h.inc"

#define GET_OP_CLASSES
#include "ir/loop/LoopOpsOps.h.inc"
