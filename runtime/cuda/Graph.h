#pragma once

#include "runtime/cuda/Capture.h"

namespace onnxc::cuda {

/// A sequence as a CUDA graph, which serves all sizes and addresses that have the same choices.
class Graph {
public:
  /// `stream` is idle, and is used for capturing.
  Graph(const Launcher &launcher, CUstream stream, const runtime::Options &options);

  enum class Update : uint8_t { Unchanged, Patched, Impossible };

  /// Gives later launches the launcher's arguments, by changing only the nodes whose own differ.
  /// After Impossible, the graph must not be launched.
  Update update(const Launcher &launcher, CUstream stream);

  /// Whether that would change more than half of the steps.
  bool differsMostlyFrom(const Launcher &launcher) const;

  void launch(CUstream stream) const;
  size_t launches() const { return numNodes; }

private:
  bool patchKernel(const Launcher &launcher, size_t step, Arguments &wanted);
  bool patchLibraryCall(const Launcher &launcher, size_t step, CUstream stream);

  /// By step.
  std::vector<Nodes> nodes;
  std::vector<Arguments> arguments;
  /// Kept for its node handles.
  Owned<CUgraph> graph;
  Owned<CUgraphExec> executable;
  size_t numNodes;
};

} // namespace onnxc::cuda
