#pragma once

#include "llvm/Support/Error.h"

#include <string>

namespace onnxc::codegen {

/// What follows a translation unit to export its kernel `symbol` as a host::KernelEntry.
std::string hostEntry(const std::string &symbol, unsigned numArguments);

/// Gives a shared library, from the user's cache folder if it was built before. The compiler is
/// $ONNXC_HOST_CXX, else the one that built onnxc, else c++; $ONNXC_HOST_CXXFLAGS adds flags.
/// `optimize` changes only how long it takes to compile and to run, not what it computes.
llvm::Expected<std::string> compileForHost(const std::string &source, bool optimize);

} // namespace onnxc::codegen
