// Writes programs, whose kernels have been built, as model.bin.
#pragma once

#include "compiler/Options.h"
#include "compiler/program/Compiled.h"

namespace onnxc::artifact {

/// Throws format::Error, after which an earlier file at `path` is as it was.
void write(const std::filesystem::path &path, const Compiled &model, const ModelSource &source,
           const CompileOptions &options);
/// This one cannot be refitted.
void write(const std::filesystem::path &path, const Program &program,
           const CompileOptions &options);

} // namespace onnxc::artifact
