// What happens between a model's segments. runtime/format/model.fbs defines the instructions.
#pragma once

#include "compiler/onnx/model/Model.h"
#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"

namespace onnxc {
namespace format {
enum class FlowOp : uint8_t;
}

struct Flow {
  struct Port {
    std::string name;
    importer::DataType type;
    graph::Shape shape;
    bool isSequence = false, isOptional = false;
  };
  struct Instruction {
    format::FlowOp op;
    std::vector<uint32_t> inputs, outputs, dead;
    graph::Shape sizes, variables;
    int64_t number = 0;
    std::string node, message;
  };

  std::vector<Port> inputs, outputs;
  std::vector<Instruction> instructions;
  uint32_t numRegisters = 0;
  /// The caller's seed is the first.
  graph::Shape variables;
  /// Its requirements are those that the inputs' shapes decide.
  graph::Sizes sizes;
  /// The variables and definitions that the CPU knows only bounds of.
  sym::SymbolSet onDevice;
  /// Of those variables, in terms of other sizes. One without a bound is in no shape.
  std::map<std::string, sym::Expr, std::less<>> bounds;
  /// The CPU need not wait before the end, so one CUDA graph can hold it all.
  bool isCapturable = false;
};

} // namespace onnxc
