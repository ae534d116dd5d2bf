#pragma once

#include "ir/graph/Builder.h"

#include "ir/library/LibraryOpsDialect.h.inc"
#include "ir/library/LibraryOpsInterfaces.h.inc"
#define GET_OP_CLASSES
#include "ir/library/LibraryOpsOps.h.inc"
