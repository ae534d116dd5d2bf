// Runs a kernel that was built for the CPU as a GPU would: in blocks, warps and clusters.
#pragma once

#include "runtime/format/KernelAbi.h"

#include <cstddef>
#include <optional>
#include <string>

namespace onnxc::host {

struct Launch {
  /// `grid` counts blocks, and is a multiple of `cluster`.
  Dim3 grid, block, cluster;
  size_t sharedBytes = 0;
  /// The kernel has barriers or warp-wide operations.
  bool cooperative = false;
};

/// Whether ONNXC_HOST_CHECKS is 1. Blocks and threads then run last to first and shared memory
/// starts as NaNs, so that a kernel which relies on either gives a wrong result.
bool checksEnabled();

/// Runs all blocks, over the CPU's cores, and returns when they are done. `symbol` is a
/// KernelEntry. Gives the reason if the kernel did what would fault or hang on a GPU. Any thread
/// may call it.
[[nodiscard]] std::optional<std::string> runGrid(void *symbol, const Launch &launch,
                                                 void *const *arguments);

} // namespace onnxc::host
