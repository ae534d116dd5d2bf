// Writes nodes of ONNX Runtime's graph as an ONNX file.
#pragma once

#include "runtime/format/Temporary.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <onnxruntime_cxx_api.h>

namespace onnxc::ort {

using Nodes = std::vector<Ort::ConstNode>;
using Values = std::vector<Ort::ConstValueInfo>;

/// In the exported file. ONNX Runtime's own names may be empty or repeat.
std::string uniqueName(Ort::ConstNode node);

/// Its files lie in a temporary folder, which goes with it.
class Exporter {
public:
  explicit Exporter(Ort::ConstGraph graph);

  /// Replaces the earlier model. Each weight is written only once.
  std::filesystem::path write(const Nodes &nodes, const Values &inputs, const Values &outputs);

private:
  uint64_t offsetOf(const std::string &name, Ort::ConstValue weight);

  Ort::ConstGraph graph;
  format::TemporaryFolder folder;
  std::ofstream weights;
  std::map<std::string, uint64_t> offsets;
};

} // namespace onnxc::ort
