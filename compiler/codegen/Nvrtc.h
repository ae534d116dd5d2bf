#pragma once

#include "llvm/Support/Error.h"

#include <string>

namespace onnxc::codegen {

/// Gives a cubin for an `architecture` such as "sm_90a", and PTX for one such as "compute_80".
/// Needs neither a GPU nor a driver. Several threads may call it at once.
llvm::Expected<std::string> compileWithNvrtc(const std::string &source,
                                             const std::string &architecture);

/// Of the driver that loads its output, as cuDriverGetVersion gives it.
uint32_t leastDriverVersion(bool isPtx);

/// Such as "13.0".
std::string nvrtcVersionText();

} // namespace onnxc::codegen
