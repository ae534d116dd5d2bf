// Writing a small file whole, or not at all.
#pragma once

#include "llvm/Support/Error.h"
#include "llvm/Support/raw_ostream.h"

namespace onnxc {

/// After a failure or a kill, an earlier file at `path` is as it was.
inline std::error_code writeAtomically(llvm::StringRef path, llvm::StringRef bytes) {
  return llvm::errorToErrorCode(llvm::writeToOutput(path, [&](llvm::raw_ostream &stream) {
    stream << bytes;
    stream.flush();
    // Left to itself, LLVM keeps the part that fitted, and then ends the program.
    auto &file = static_cast<llvm::raw_fd_ostream &>(stream);
    std::error_code code = file.error();
    file.clear_error();
    return llvm::errorCodeToError(code);
  }));
}

} // namespace onnxc
