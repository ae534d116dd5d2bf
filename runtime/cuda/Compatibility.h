// Which of a file's programs a GPU can run.
#pragma once

#include "runtime/driver/Gpu.h"
#include "runtime/format/Model.h"

namespace onnxc::cuda {

/// Such as "sm_90" or "sm_90 (PTX)".
std::string nameOfProgram(const format::ModelT &model, size_t program);

/// The program for the latest SM version whose needs the GPU meets. Machine code goes before PTX,
/// which the driver would have to compile. Throws Failure with ONNXC_NO_DEVICE if there is none.
size_t bestProgram(const format::ModelT &model, const Gpu &gpu);

} // namespace onnxc::cuda
