// A session's execution provider: it claims groups of nodes, and gives what runs them.
#pragma once

#include "tools/ort/Claims.h"
#include "tools/ort/EpContext.h"

namespace onnxc::ort {

class Provider : public OrtEp {
public:
  /// `gpu` is -1 on a machine without one.
  Provider(Ort::ConstSessionOptions session, int gpu, const OrtLogger *logger);

private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo *info);
  std::vector<Nodes> chooseGroups(Ort::ConstGraph graph);
  Compiled takeCompiled(Ort::ConstGraph graph, const Ports &ports);
  void build(std::span<const OrtGraph *> graphs, const OrtNode **fused,
             OrtNodeComputeInfo **computations, OrtNode **contexts);
  OrtSyncStreamImpl *createStream() const;

  Ort::Logger logger;
  Options options;
  /// Of the graph that was offered last, which is the one that ONNX Runtime compiles next.
  std::map<std::set<std::string>, Compiled> claimed;
  bool isSubgraph = false;
  std::exception_ptr failure;
};

} // namespace onnxc::ort
