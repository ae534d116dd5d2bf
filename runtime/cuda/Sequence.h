// The calls that a program makes at some sizes, and how to put them on a stream.
#pragma once

#include "runtime/cuda/CudaBackend.h"
#include "runtime/driver/Library.h"

namespace onnxc::cuda {

/// How a step runs. With neither a function nor a plan, it has nothing to do.
struct Choice {
  size_t alternative = 0;
  CUfunction function = nullptr;
  std::shared_ptr<const Plan> plan;

  bool isEmpty() const { return !function && !plan; }
  auto operator<=>(const Choice &) const = default;
};

/// A choice for each step, and the memory that they need.
struct Sequence {
  Sequence(const format::ProgramT &program, std::shared_ptr<const runtime::Binding> binding,
           std::vector<Choice> choices);

  std::shared_ptr<const runtime::Binding> binding;
  std::vector<Choice> choices;
  uint64_t arenaBytes;
  /// Steps of one stream take turns at the same scratch memory. This is where each stream's starts,
  /// and lastly the total.
  std::vector<runtime::Scratch<uint64_t>> scratchOffsets;
};

/// The device memory of one context.
struct Storage {
  explicit Storage(const Gpu &gpu)
      : arena(gpu, "the arena"), workspace(gpu, "the workspace"), counters(gpu, "the counters") {}

  bool fits(const Sequence &sequence) const;
  /// As Region::growTo does.
  void growFor(const Sequence &sequence, CUstream stream, const std::function<void()> &waitForRuns);
  /// For a graph that will not be patched when the regions move.
  std::array<std::shared_ptr<std::byte>, 3> hold() const {
    return {arena.hold(), workspace.hold(), counters.hold()};
  }

  Region arena, workspace, counters;
};

/// All that can differ between two runs of one choice.
struct Arguments {
  /// Of a kernel.
  std::array<unsigned, 3> grid{};
  uint32_t sharedBytes = 0;
  std::vector<uint64_t> values;
  std::vector<host::TensorMap> tensorMaps;
  /// Of a library call.
  runtime::Addresses addresses;
  std::byte *workspace = nullptr;

  bool operator==(const Arguments &) const = default;
};

/// A sequence at the addresses of one run.
class Launcher {
public:
  Launcher(const CudaBackend &backend, const Storage &storage, const Sequence &sequence,
           const runtime::Pointers &pointers);

  /// Null for a library call.
  const format::KernelCallT *kernelOf(size_t step) const { return callOf(step).AsKernelCall(); }
  Arguments argumentsOf(size_t step) const;

  /// With `overlap`, a kernel that waits for its predecessor may start before that has finished.
  void enqueue(size_t step, CUstream stream, bool overlap) const;
  /// Enqueues every step in order, inside NVTX ranges. Returns how many were not empty.
  uint64_t enqueueAll(CUstream stream, bool overlap, bool marksNodes = true) const;

  const format::ProgramT &program;
  const Sequence &sequence;

private:
  const format::CallUnion &callOf(size_t step) const;

  const Storage &storage;
  runtime::Frame frame;
  const Gpu &gpu;
};

} // namespace onnxc::cuda
