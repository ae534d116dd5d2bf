#include "runtime/cuda/Capture.h"

#include <algorithm>

namespace onnxc::cuda {
namespace {

/// The nodes that the next captured one will depend on.
struct Frontier {
  Nodes nodes;
  std::vector<CUgraphEdgeData> edges;

  static Frontier of(CUstream stream) {
    CUstreamCaptureStatus status{};
    const CUgraphNode *nodes = nullptr;
    const CUgraphEdgeData *edges = nullptr;
    size_t count = 0;
    check(
        driver().cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        "inspect a stream capture");
    Frontier frontier{{nodes, nodes + count}, std::vector<CUgraphEdgeData>(count)};
    if (edges)
      std::copy_n(edges, count, frontier.edges.begin());
    return frontier;
  }

  bool contains(CUgraphNode node) const { return std::ranges::count(nodes, node) > 0; }

  void join(const Frontier &other) {
    for (size_t i = 0; i < other.nodes.size(); ++i)
      if (!contains(other.nodes[i])) {
        nodes.push_back(other.nodes[i]);
        edges.push_back(other.edges[i]);
      }
  }

  void applyTo(CUstream stream) {
    if (of(stream).nodes != nodes)
      check(driver().cuStreamUpdateCaptureDependencies(
                stream, nodes.empty() ? nullptr : nodes.data(),
                nodes.empty() ? nullptr : edges.data(), nodes.size(),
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
  // One CUDA stream records every branch, by being told what each step depends on.
  std::vector<Frontier> branchEnds(launcher.sequence.scratchOffsets.size(), Frontier::of(stream));
  std::vector<bool> isStarted(branchEnds.size());
  std::vector<Frontier> stepEnds;
  std::vector<Nodes> nodes;
  for (size_t i = 0; i < steps.size(); ++i) {
    size_t branch = options.branches ? steps[i]->stream : 0;
    if (options.branches) {
      if (!isStarted[branch] && !steps[i]->after.empty())
        branchEnds[branch] = {}; // Those steps already follow what came before the sequence.
      for (uint32_t earlier : steps[i]->after)
        branchEnds[branch].join(stepEnds[earlier]);
      branchEnds[branch].applyTo(stream);
    }
    nodes.push_back(recordStep(launcher, i, stream, options.dependentLaunch && i > 0));
    stepEnds.push_back(branchEnds[branch] = Frontier::of(stream));
    isStarted[branch] = true;
  }
  Frontier all = Frontier::of(stream);
  for (size_t branch = 0; branch < branchEnds.size(); ++branch)
    if (isStarted[branch])
      all.join(branchEnds[branch]);
  all.applyTo(stream);
  return nodes;
}

} // namespace onnxc::cuda
