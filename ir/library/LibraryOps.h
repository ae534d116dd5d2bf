#pragma once

#include "ir/graph/Builder.h"

#include "ir/library/LibraryOpsDialect.h.inc"
#include "ir/library/LibraryOpsInterfaces.h.inc"
#define GET_OP_CLASSES
#include "ir/library/LibraryOpsOps.h.inc"

namespace onnxc::library {

/// The sizes at which a library takes the call: no tensor is empty, and each has fewer than 2^31
/// elements. Where this is not proved, it is the guard of the call's alternative.
sym::Cond sizeGuard(LibraryCall call);

} // namespace onnxc::library
