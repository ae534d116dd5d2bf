// Records a sequence into a stream capture, with a branch for each of the program's streams.
#pragma once

#include "runtime/cuda/Sequence.h"

namespace onnxc::cuda {

using Nodes = std::vector<CUgraphNode>;

/// The graph of what `record` enqueues on `stream`.
Owned<CUgraph> capture(CUstream stream, const std::function<void()> &record);

Owned<CUgraphExec> instantiate(CUgraph graph);
size_t countNodes(CUgraph graph);
CUgraphNodeType typeOf(CUgraphNode node);

/// Enqueues a step on a stream that is being captured. It may overlap only a kernel.
/// Returns its nodes, the last first, or none if they are not a simple chain.
Nodes recordStep(const Launcher &launcher, size_t step, CUstream stream, bool overlap);

/// Likewise for every step. None overlaps what was captured before, and whatever is captured next
/// waits for all branches.
std::vector<Nodes> recordSequence(const Launcher &launcher, CUstream stream,
                                  const runtime::Options &options);

} // namespace onnxc::cuda
