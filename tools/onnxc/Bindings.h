#pragma once

#include "compiler/Compile.h"

namespace onnxc::cli {

/// Gives each binding the type of its input, by the rules for the inputs of a run. Throws
/// std::runtime_error for values that do not fit; the compiler reports all else that is wrong.
void convertBindings(const ModelSource &model, CompileOptions &options);

} // namespace onnxc::cli
