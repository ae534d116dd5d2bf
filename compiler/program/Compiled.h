// A model on its way to model.bin.
#pragma once

#include "compiler/onnx/flow/Flow.h"
#include "compiler/program/Program.h"
#include "ir/graph/Weights.h"

namespace onnxc {

struct Compiled {
  std::optional<Flow> flow;
  std::vector<Target> targets;
  /// The flow's segments, or else the whole model and its variants. Each has a program for each
  /// target.
  std::vector<std::vector<Program>> parts;
  /// When each variant runs, such as "in a step with seq=1".
  std::vector<std::string> variants;
  std::shared_ptr<graph::WeightLedger> weights;

  /// The programs for one of `targets`.
  llvm::SmallVector<Program *> programsFor(size_t target) {
    return llvm::map_to_vector(parts, [&](std::vector<Program> &part) { return &part[target]; });
  }
};

} // namespace onnxc
