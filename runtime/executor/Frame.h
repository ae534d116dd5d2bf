// Where a run's buffers are, and the arguments that follow for its calls.
#pragma once

#include "runtime/executor/Binding.h"
#include "runtime/format/Container.h"
#include "runtime/format/KernelAbi.h"

#include <array>

namespace onnxc::runtime {

/// Of inputs and outputs. No library call is promised more.
constexpr int64_t kTensorAlignment = 16;

constexpr uint64_t alignUp(uint64_t bytes, uint64_t multiple = format::kAlignment) {
  return (bytes + multiple - 1) / multiple * multiple;
}

/// A library call's operands. `inputs` are x and w, a and b, or q, k and v.
struct Addresses {
  std::array<std::byte *, 3> inputs{};
  std::byte *bias = nullptr, *residual = nullptr, *y = nullptr;
  bool operator==(const Addresses &) const = default;
};

/// Memory that a call has to itself: in bytes, or as addresses.
template <typename T>
struct Scratch {
  T workspace{}, counters{};
};

/// The bytes into its space at which a buffer starts.
int64_t offsetOf(const format::BufferT &buffer, Sizes sizes);

Scratch<uint64_t> scratchBytes(const format::KernelCallT &kernel, Sizes sizes);

/// Throws Failure if it exceeds what a GPU can launch.
std::array<unsigned, 3> gridOf(const format::KernelCallT &kernel, Sizes sizes,
                               unsigned multiprocessors = UINT32_MAX);

/// A kernel with no block, or a library call with no result.
bool isEmpty(const format::CallUnion &call, Sizes sizes);

struct Frame {
  const format::ProgramT &program;
  Sizes sizes;
  const Pointers &pointers;
  const std::byte *weights;
  std::byte *arena;

  std::byte *address(uint32_t buffer) const;
  Addresses addresses(const format::CallUnion &libraryCall) const;
  /// Every argument is 64 bits wide.
  void appendArguments(const format::KernelCallT &kernel, Scratch<std::byte *> scratch,
                       std::vector<uint64_t> &values) const;
  std::vector<host::TensorMap> tensorMaps(const format::KernelCallT &kernel) const;
};

/// As cuLaunchKernel takes them.
std::vector<void *> pointersTo(std::span<uint64_t> values);

} // namespace onnxc::runtime
