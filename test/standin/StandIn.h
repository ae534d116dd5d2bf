// A CUDA driver for one thread, with one GPU that the environment describes. Its memory is the
// CPU's. It refuses what such a GPU would, and builds graphs, but its kernels compute nothing.
#pragma once

#include <cstdint>
#include <cuda.h>
#include <functional>
#include <vector>

struct CUfunc_st {
  /// Known only for PTX.
  std::vector<size_t> parameterBytes;
  unsigned sharedBytes = 48 << 10;
};

namespace standin {

/// The environment variable STANDIN_`name`.
int64_t setting(const char *name, int64_t otherwise);

int64_t sharedBytesPerBlock();
bool hasClusters();

/// Whether this was an address of the GPU, and is no longer or not yet backed by memory.
bool isDangling(uint64_t value);

/// A library's kernel, which does compute. `function` tells it from others.
void enqueue(CUstream stream, CUfunction function, std::function<void()> work);

} // namespace standin
