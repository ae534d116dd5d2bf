// Where a generated kernel should be faster than a library call that is valid.
#pragma once

#include "passes/library/Epilogue.h"

namespace onnxc {

struct Preference {
  std::string reason;
  /// The sizes at which it holds.
  sym::Cond where;
};

/// For a convolution, matmul or attention, with what a call would take after it.
Preference preferGenerated(const Epilogue &epilogue, const LibraryOptions &options,
                           const sym::Analyzer &facts);

} // namespace onnxc
