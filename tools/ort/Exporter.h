// Writes nodes of ONNX Runtime's graph as an ONNX model.
#pragma once

#include "tools/ort/Source.h"

#include <fstream>
#include <map>

namespace onnxc::ort {

using Nodes = std::vector<Ort::ConstNode>;
using Values = std::vector<Ort::ConstValueInfo>;

/// In the exported model. ONNX Runtime's own names may be empty or repeat.
std::string uniqueName(Ort::ConstNode node);

class Exporter {
public:
  explicit Exporter(Ort::ConstGraph graph);

  /// Its models share one file, into which each weight is written only once.
  Source write(const Nodes &nodes, const Values &inputs, const Values &outputs);

private:
  uint64_t offsetOf(const std::string &name, Ort::ConstValue weight);

  Ort::ConstGraph graph;
  File file = File::temporary();
  std::ofstream weights;
  std::map<std::string, uint64_t> offsets;
};

} // namespace onnxc::ort
