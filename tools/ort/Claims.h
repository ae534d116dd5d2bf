// Decides which of a graph's nodes onnxc takes.
#pragma once

#include "tools/ort/Exporter.h"

#include <set>

namespace onnxc::ort {

/// No path leaves it and comes back to it.
struct Group {
  Nodes nodes;
  Source source;
  File binary;
};

struct Claims {
  /// Each is compiled already, so that none can fail later.
  std::vector<Group> groups;
  /// Why the other nodes stay with ONNX Runtime, and the compiler's warnings.
  std::vector<std::string> messages;
};

Claims findClaims(Ort::ConstGraph graph, const Options &options);

/// The same for a group and for the graph that ONNX Runtime makes of it.
std::set<std::string> namesOf(const Nodes &nodes);

} // namespace onnxc::ort
