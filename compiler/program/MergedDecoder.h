// A merged decoder has a side of a branch that starts its caches, and one that appends to them.
// Under
// --alias the first runs exactly when the caches are empty. So the shapes choose the side, as they
// choose a variant, no run waits for the condition, and a kernel checks that it agrees.
#pragma once

#include "compiler/onnx/Import.h"

namespace onnxc {

/// `model` has the two sides of its `condition`. Declares the aliases of both, and puts the side
/// that appends first. The other gets caches of length 0. Throws std::runtime_error.
void declareAliasesOfSides(ImportedModel &model, llvm::ArrayRef<std::string> flags);

} // namespace onnxc
