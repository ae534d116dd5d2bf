#include "runtime/cuda/Sequence.h"

#include "runtime/cuda/Parameters.h"
#include "runtime/executor/Failure.h"

#include <fmt/ranges.h>
#include <nvtx3/nvToolsExt.h>

namespace onnxc::cuda {

using namespace runtime;

namespace {

class NvtxRange {
public:
  explicit NvtxRange(const std::string &name) { nvtxRangePushA(name.c_str()); }
  ~NvtxRange() { nvtxRangePop(); }
  NvtxRange(const NvtxRange &) = delete;
  NvtxRange &operator=(const NvtxRange &) = delete;
};

void launch(CUfunction function, const format::KernelCallT &kernel, Arguments &arguments,
            CUstream stream, bool dependent) {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (dependent) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (const auto &cluster = kernel.cluster;
      !cluster.empty() && cluster != std::vector{1U, 1U, 1U}) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {cluster[0], cluster[1], cluster[2]};
  }
  CUlaunchConfig config{.gridDimX = arguments.grid[0],
                        .gridDimY = arguments.grid[1],
                        .gridDimZ = arguments.grid[2],
                        .blockDimX = kernel.block[0],
                        .blockDimY = kernel.block[1],
                        .blockDimZ = kernel.block[2],
                        .sharedMemBytes = arguments.sharedBytes,
                        .hStream = stream,
                        .attrs = attributes.data(),
                        .numAttrs = count};
  Parameters parameters(arguments.values, arguments.tensorMaps);
  check(driver().cuLaunchKernelEx(&config, function, parameters.data(), nullptr),
        "launch its kernel");
}

} // namespace

Sequence::Sequence(const format::ProgramT &program, std::shared_ptr<const Binding> bound,
                   std::vector<Choice> chosen)
    : binding(std::move(bound)), choices(std::move(chosen)),
      arenaBytes(binding->sizes[program.arena_bytes]) {
  std::vector<Scratch<uint64_t>> byStream;
  for (size_t i = 0; i < choices.size(); ++i) {
    const format::StepT &step = *program.steps[i];
    Scratch<uint64_t> bytes;
    if (choices[i].plan)
      bytes.workspace = alignUp(choices[i].plan->workspaceBytes);
    if (choices[i].function) {
      const auto &kernel = *step.alternatives[choices[i].alternative]->call.AsKernelCall();
      bytes = scratchBytes(kernel, binding->sizes);
      gridOf(kernel, binding->sizes); // Refuses too large a grid before anything is enqueued.
    }
    byStream.resize(std::max<size_t>(byStream.size(), step.stream + 1));
    Scratch<uint64_t> &most = byStream[step.stream];
    most = {std::max(most.workspace, bytes.workspace), std::max(most.counters, bytes.counters)};
  }
  scratchOffsets.emplace_back();
  for (const Scratch<uint64_t> &bytes : byStream)
    scratchOffsets.push_back({scratchOffsets.back().workspace + bytes.workspace,
                              scratchOffsets.back().counters + bytes.counters});
}

bool Storage::fits(const Sequence &sequence) const {
  const Scratch<uint64_t> &total = sequence.scratchOffsets.back();
  return sequence.arenaBytes <= arena.size() && total.workspace <= workspace.size() &&
         total.counters <= counters.size();
}

void Storage::growFor(const Sequence &sequence, CUstream stream,
                      const std::function<void()> &waitForRuns) {
  arena.growTo(sequence.arenaBytes, stream, waitForRuns);
  workspace.growTo(sequence.scratchOffsets.back().workspace, stream, waitForRuns);
  counters.growTo(sequence.scratchOffsets.back().counters, stream, waitForRuns);
}

Launcher::Launcher(const CudaBackend &backend, const Storage &storage, const Sequence &sequence,
                   const Pointers &pointers)
    : program(backend.program), sequence(sequence), storage(storage),
      frame{program, sequence.binding->sizes, pointers, backend.weights(), storage.arena.data()},
      gpu(backend.gpu) {}

const format::CallUnion &Launcher::callOf(size_t step) const {
  return program.steps[step]->alternatives[sequence.choices[step].alternative]->call;
}

Arguments Launcher::argumentsOf(size_t step) const {
  const Choice &choice = sequence.choices[step];
  const Scratch<uint64_t> &offsets = sequence.scratchOffsets[program.steps[step]->stream];
  Scratch<std::byte *> scratch{storage.workspace.data() + offsets.workspace,
                               storage.counters.data() + offsets.counters};
  Arguments arguments;
  if (choice.function) {
    const format::KernelCallT &kernel = *kernelOf(step);
    arguments.grid = gridOf(kernel, frame.sizes, gpu.info.multiprocessors);
    arguments.sharedBytes = sharedBytesOf(
        kernel, uint64_t{arguments.grid[0]} * arguments.grid[1] * arguments.grid[2], gpu);
    arguments.tensorMaps = frame.tensorMaps(kernel);
    arguments.values.reserve(kernel.arguments.size());
    frame.appendArguments(kernel, scratch, arguments.values);
  } else if (choice.plan) {
    arguments.addresses = frame.addresses(callOf(step));
    arguments.workspace = choice.plan->workspaceBytes > 0 ? scratch.workspace : nullptr;
  }
  return arguments;
}

void Launcher::enqueue(size_t step, CUstream stream, bool overlap) const try {
  const Choice &choice = sequence.choices[step];
  Arguments arguments = argumentsOf(step);
  // The compiled target decides, not the GPU: PTX for an older one has no wait in it.
  if (choice.function)
    launch(choice.function, *kernelOf(step), arguments, stream,
           overlap && kernelOf(step)->waits && program.sm >= 90);
  else if (choice.plan)
    choice.plan->enqueue(arguments.addresses, arguments.workspace, stream);
} catch (const Failure &failure) {
  fail(failure.status, "{}: {}", describe(*program.steps[step]), failure.what());
}

uint64_t Launcher::enqueueAll(CUstream stream, bool overlap, bool marksNodes) const {
  uint64_t count = 0;
  // Kernels read inputs before their wait, so the first waits in full for the caller's work.
  bool inputsAreComplete = false;
  for (size_t step = 0; step < sequence.choices.size(); ++step) {
    if (sequence.choices[step].isEmpty())
      continue;
    std::optional<NvtxRange> range;
    if (marksNodes)
      range.emplace(fmt::to_string(fmt::join(program.steps[step]->nodes, ", ")));
    enqueue(step, stream, overlap && inputsAreComplete);
    inputsAreComplete |= sequence.choices[step].function != nullptr;
    ++count;
  }
  return count;
}

} // namespace onnxc::cuda
