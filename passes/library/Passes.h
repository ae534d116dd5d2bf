#pragma once

#include "passes/Options.h"

namespace onnxc {

std::unique_ptr<mlir::Pass> createSelectLibrariesPass(const LibraryOptions &options);

} // namespace onnxc
