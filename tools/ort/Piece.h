// What runs a fused node.
#pragma once

#include "tools/ort/EpContext.h"

#include <deque>

namespace onnxc::ort {

/// A group is compiled for the shapes that the graph declares. If a run brings others, it is
/// compiled again with those dimensions left open.
class Piece {
public:
  /// Its source is needed only if its shapes may be contradicted. A piece in a subgraph waits for
  /// its runs, since ONNX Runtime does not.
  Piece(Compiled compiled, Ports ports, const Options &options, bool isInSubgraph);

  void run(Ort::KernelContext call);

private:
  struct Variant {
    /// Only its inputs.
    onnx::GraphProto declared;
    std::shared_ptr<Program> program;
  };

  std::shared_ptr<Program> programFor(Ort::KernelContext call);
  Variant compileFor(Source changed, Ort::KernelContext call);

  std::optional<Source> source;
  BoundInputs bound;
  Ports ports;
  const Options &options;
  bool isInSubgraph;
  /// For each of the source's inputs, its place among the fused node's.
  std::vector<size_t> places;

  std::mutex mutex;
  std::deque<Variant> variants;
  /// Why there is none, in a session that only writes an EPContext model for another machine.
  std::string obstacle;
};

} // namespace onnxc::ort
