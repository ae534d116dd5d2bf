// EPContext nodes, which stand for compiled groups in a model that ONNX Runtime writes.
#pragma once

#include "tools/ort/BoundInputs.h"
#include "tools/ort/Source.h"

namespace onnxc::ort {

struct Compiled {
  File binary;
  std::optional<Source> source;
  BoundInputs bound;
};

bool isOurContext(Ort::ConstNode node);

/// Whether ONNX Runtime wrote the model with this provider. It also answers for a subgraph.
bool isContextModel(Ort::ConstGraph graph);

/// Unless the options embed them, it writes its files beside the EPContext model.
Ort::Node writeContext(const Compiled &compiled, const std::string &name, const Ports &ports,
                       Ort::ConstGraph graph, const Options &options);

Compiled readContext(Ort::ConstNode node, Ort::ConstGraph graph, const Options &options);

} // namespace onnxc::ort
