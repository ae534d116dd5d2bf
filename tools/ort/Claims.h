// Decides which of a graph's nodes onnxc takes.
#pragma once

#include "compiler/Compile.h"
#include "tools/ort/Exporter.h"

namespace onnxc::ort {

struct Claims {
  /// The compiler has imported each. No path leaves a group and comes back to it.
  std::vector<Nodes> groups;
  /// Why the other nodes stay with ONNX Runtime.
  std::vector<std::string> reasons;
};

Claims findClaims(Ort::ConstGraph graph, const CompileOptions &options);

} // namespace onnxc::ort
