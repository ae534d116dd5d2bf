// Writes programs, whose kernels have been built, as model.bin.
#pragma once

#include "compiler/Compile.h"
#include "compiler/Program.h"

namespace onnxc::artifact {

/// Throws format::Error, after which an earlier file at `path` is as it was.
void write(const std::filesystem::path &path, llvm::ArrayRef<Program> programs,
           const CompileOptions &options);

} // namespace onnxc::artifact
