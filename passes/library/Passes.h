#pragma once

#include "passes/Options.h"

#include "mlir/Pass/Pass.h"

namespace onnxc {

std::unique_ptr<mlir::Pass> createSelectLibrariesPass(const LibraryOptions &options);

/// Fails if the rules refuse any library call, whichever pass made it.
std::unique_ptr<mlir::Pass> createVerifyLibraryCallsPass(const LibraryOptions &options);

} // namespace onnxc
