// Runs a program of the host target on the CPU.
#pragma once

#include "runtime/executor/Backend.h"

namespace onnxc::host {

std::unique_ptr<runtime::Backend> createBackend(const format::Reader &file, size_t programIndex);

} // namespace onnxc::host
