#include "runtime/cuda/Graph.h"

#include "runtime/cuda/Parameters.h"
#include <algorithm>

namespace onnxc::cuda {
namespace {

bool isSameFill(CUgraphNode a, CUgraphNode b) {
  auto describe = [](CUgraphNode node) {
    CUDA_MEMSET_NODE_PARAMS fill{};
    check(driver().cuGraphMemsetNodeGetParams(node, &fill), "inspect a graph");
    return std::tuple(fill.dst, fill.pitch, fill.value, fill.elementSize, fill.width, fill.height);
  };
  return describe(a) == describe(b);
}

/// Makes `node` of `executable` do what `model`, of another graph, does.
bool imitate(CUgraphExec executable, CUgraphNode node, CUgraphNode model) {
  CUgraphNodeType type = typeOf(node);
  if (type != typeOf(model))
    return false;
  if (type == CU_GRAPH_NODE_TYPE_MEMSET)
    return isSameFill(node, model);
  const Driver &cu = driver();
  CUDA_KERNEL_NODE_PARAMS old{}, wanted{};
  // Another kernel might need other launch attributes, which cannot be changed.
  return type == CU_GRAPH_NODE_TYPE_KERNEL &&
         cu.cuGraphKernelNodeGetParams(node, &old) == CUDA_SUCCESS &&
         cu.cuGraphKernelNodeGetParams(model, &wanted) == CUDA_SUCCESS && old.func == wanted.func &&
         old.kern == wanted.kern &&
         cu.cuGraphExecKernelNodeSetParams(executable, node, &wanted) == CUDA_SUCCESS;
}

} // namespace

Graph::Graph(const Launcher &launcher, CUstream stream, const runtime::Options &options)
    : graph(capture(stream, [&] { nodes = recordSequence(launcher, stream, options); })),
      executable(instantiate(graph.get())), numNodes(countNodes(graph.get())) {
  for (size_t step = 0; step < nodes.size(); ++step)
    arguments.push_back(launcher.argumentsOf(step));
}

bool Graph::patchKernel(const Launcher &launcher, size_t step, Arguments &wanted) {
  const format::KernelCallT &kernel = *launcher.kernelOf(step);
  Parameters values(wanted.values, wanted.tensorMaps);
  CUDA_KERNEL_NODE_PARAMS parameters{.func = launcher.sequence.choices[step].function,
                                     .gridDimX = wanted.grid[0],
                                     .gridDimY = wanted.grid[1],
                                     .gridDimZ = wanted.grid[2],
                                     .blockDimX = kernel.block[0],
                                     .blockDimY = kernel.block[1],
                                     .blockDimZ = kernel.block[2],
                                     .sharedMemBytes = wanted.sharedBytes,
                                     .kernelParams = values.data()};
  return driver().cuGraphExecKernelNodeSetParams(executable.get(), nodes[step].front(),
                                                 &parameters) == CUDA_SUCCESS;
}

// A library's kernel arguments are opaque, so the call is captured anew and its nodes are copied.
bool Graph::patchLibraryCall(const Launcher &launcher, size_t step, CUstream stream) {
  Nodes models;
  Owned<CUgraph> alone =
      capture(stream, [&] { models = recordStep(launcher, step, stream, /*overlap=*/false); });
  return !models.empty() &&
         std::ranges::equal(nodes[step], models, [&](CUgraphNode node, CUgraphNode model) {
           return imitate(executable.get(), node, model);
         });
}

Graph::Update Graph::update(const Launcher &launcher, CUstream stream) {
  Update result = Update::Unchanged;
  for (size_t step = 0; step < nodes.size(); ++step) {
    Arguments wanted = launcher.argumentsOf(step);
    if (wanted == arguments[step])
      continue;
    arguments[step] = {}; // Unknown, should patching throw.
    if (!(launcher.kernelOf(step) ? patchKernel(launcher, step, wanted)
                                  : patchLibraryCall(launcher, step, stream)))
      return Update::Impossible;
    arguments[step] = std::move(wanted);
    result = Update::Patched;
  }
  return result;
}

bool Graph::differsMostlyFrom(const Launcher &launcher) const {
  size_t changed = 0;
  for (size_t step = 0; step < nodes.size() && 2 * changed <= nodes.size(); ++step)
    changed += launcher.argumentsOf(step) != arguments[step];
  return 2 * changed > nodes.size();
}

void Graph::launch(CUstream stream) const {
  check(driver().cuGraphLaunch(executable.get(), stream), "launch a CUDA graph");
}

} // namespace onnxc::cuda
