#include "runtime/cuda/Capture.h"

#include <algorithm>

namespace onnxc::cuda {
namespace {

/// The nodes that the next captured one will depend on.
struct Frontier {
  Nodes nodes;
  /// A caller may leave an edge that does not wait for its node to end.
  bool waitsInFull = true;

  static Frontier of(CUstream stream) {
    CUstreamCaptureStatus status{};
    const CUgraphNode *nodes = nullptr;
    const CUgraphEdgeData *edges = nullptr;
    size_t count = 0;
    check(
        driver().cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        "inspect a stream capture");
    auto isDefault = [](const CUgraphEdgeData &edge) {
      return edge.type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT &&
             edge.from_port == CU_GRAPH_KERNEL_NODE_PORT_DEFAULT;
    };
    return {{nodes, nodes + count}, !edges || std::all_of(edges, edges + count, isDefault)};
  }

  bool contains(CUgraphNode node) const { return std::ranges::count(nodes, node) > 0; }
};

/// Where a branch has got to.
struct BranchEnd {
  Nodes nodes;
  /// Kernels read the model's inputs before their wait, as they do weights. So one may start early
  /// only if the caller's work is known to be over: after a kernel of ours that waited in full.
  /// A library's kernel will not do, since it may let the next start before it has waited itself.
  bool inputsAreComplete = false;

  void join(const BranchEnd &other) {
    for (CUgraphNode node : other.nodes)
      if (std::ranges::count(nodes, node) == 0)
        nodes.push_back(node);
    inputsAreComplete |= other.inputsAreComplete;
  }

  /// With edges that wait in full.
  void applyTo(CUstream stream) {
    if (Frontier now = Frontier::of(stream); now.nodes == nodes && now.waitsInFull)
      return;
    std::vector<CUgraphEdgeData> edges(nodes.size());
    check(driver().cuStreamUpdateCaptureDependencies(stream, nodes.empty() ? nullptr : nodes.data(),
                                                     nodes.empty() ? nullptr : edges.data(),
                                                     nodes.size(),
                                                     CU_STREAM_SET_CAPTURE_DEPENDENCIES),
          "branch a stream capture");
  }
};

Nodes dependenciesOf(CUgraphNode node) {
  size_t count = 0;
  check(driver().cuGraphNodeGetDependencies(node, nullptr, nullptr, &count), "inspect a graph");
  Nodes nodes(count);
  std::vector<CUgraphEdgeData> edges(count);
  if (count > 0)
    check(driver().cuGraphNodeGetDependencies(node, nodes.data(), edges.data(), &count),
          "inspect a graph");
  return nodes;
}

/// Walks back from `last` to `before`.
Nodes chainBetween(const Frontier &before, Nodes last) {
  Nodes chain;
  while (!std::ranges::all_of(last, [&](CUgraphNode node) { return before.contains(node); })) {
    if (last.size() != 1)
      return {};
    chain.push_back(last.front());
    last = dependenciesOf(last.front());
  }
  return chain;
}

} // namespace

Owned<CUgraph> capture(CUstream stream, const std::function<void()> &record) {
  const Driver &cu = driver();
  // Relaxed, since a library may load kernels or allocate when it is first called.
  check(cu.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "start a stream capture");
  CUgraph graph = nullptr;
  try {
    record();
  } catch (...) {
    if (cu.cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS)
      cu.cuGraphDestroy(graph);
    throw;
  }
  check(cu.cuStreamEndCapture(stream, &graph), "capture a CUDA graph");
  return {graph, cu.cuGraphDestroy};
}

Owned<CUgraphExec> instantiate(CUgraph graph) {
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiate(&executable, graph, 0), "instantiate a CUDA graph");
  return {executable, driver().cuGraphExecDestroy};
}

size_t countNodes(CUgraph graph) {
  size_t count = 0;
  check(driver().cuGraphGetNodes(graph, nullptr, &count), "inspect a graph");
  return count;
}

CUgraphNodeType typeOf(CUgraphNode node) {
  CUgraphNodeType type{};
  check(driver().cuGraphNodeGetType(node, &type), "inspect a graph");
  return type;
}

Nodes recordStep(const Launcher &launcher, size_t step, CUstream stream, bool overlap) {
  Frontier before = Frontier::of(stream);
  bool followsOneKernel =
      before.nodes.size() == 1 && typeOf(before.nodes.front()) == CU_GRAPH_NODE_TYPE_KERNEL;
  launcher.enqueue(step, stream, overlap && followsOneKernel);
  Nodes last = Frontier::of(stream).nodes;
  return launcher.sequence.choices[step].function ? last : chainBetween(before, last);
}

std::vector<Nodes> recordSequence(const Launcher &launcher, CUstream stream,
                                  const runtime::Options &options) {
  const auto &steps = launcher.program.steps;
  Nodes callers = Frontier::of(stream).nodes;
  // One CUDA stream records every branch, by being told what each step depends on.
  std::vector<BranchEnd> branchEnds(launcher.sequence.scratchOffsets.size(),
                                    {callers, /*inputsAreComplete=*/callers.empty()});
  std::vector<bool> isStarted(branchEnds.size());
  std::vector<BranchEnd> stepEnds;
  std::vector<Nodes> nodes;
  for (size_t i = 0; i < steps.size(); ++i) {
    size_t branch = options.branches ? steps[i]->stream : 0;
    BranchEnd &end = branchEnds[branch];
    if (options.branches) {
      if (!isStarted[branch] && !steps[i]->after.empty())
        end = {}; // Those steps already follow what came before the sequence.
      for (uint32_t earlier : steps[i]->after)
        end.join(stepEnds[earlier]);
    }
    end.applyTo(stream);
    nodes.push_back(
        recordStep(launcher, i, stream, options.dependentLaunch && end.inputsAreComplete));
    end.nodes = Frontier::of(stream).nodes;
    end.inputsAreComplete |= launcher.sequence.choices[i].function != nullptr;
    stepEnds.push_back(end);
    isStarted[branch] = true;
  }
  BranchEnd all{Frontier::of(stream).nodes};
  for (size_t branch = 0; branch < branchEnds.size(); ++branch)
    if (isStarted[branch])
      all.join(branchEnds[branch]);
  all.applyTo(stream);
  return nodes;
}

} // namespace onnxc::cuda
