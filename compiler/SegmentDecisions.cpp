#include "compiler/SegmentDecisions.h"

#include "passes/graph/Decisions.h"
#include "runtime/format/Model.h"

using namespace mlir;

namespace onnxc {
using format::FlowOp;
using Registers = llvm::DenseSet<uint32_t>;

static void followCall(const Flow::Instruction &call, ModuleOp segment, Registers &deciding) {
  func::FuncOp function = graph::functionIn(segment);
  for (auto [position, output] : llvm::enumerate(call.outputs))
    if (deciding.contains(output))
      function.setResultAttr(position, kDecidesAttr, UnitAttr::get(segment.getContext()));
  llvm::DenseSet<Value> values = findDecidingValues(function);
  for (auto [input, argument] : llvm::zip_equal(call.inputs, function.getArguments().drop_front()))
    if (values.contains(argument))
      deciding.insert(input);
}

void markDecidingResults(const Flow &flow, ArrayRef<OwningOpRef<ModuleOp>> segments) {
  Registers deciding;
  auto decides = [&](uint32_t output) { return deciding.contains(output); };
  // A loop's results lead back to its start.
  for (size_t known = SIZE_MAX; std::exchange(known, deciding.size()) != deciding.size();) {
    for (const Flow::Instruction &instruction : llvm::reverse(flow.instructions)) {
      if (instruction.op == FlowOp::Call) {
        followCall(instruction, *segments[instruction.number], deciding);
      } else if (instruction.op == FlowOp::Move) {
        for (auto [input, output] : llvm::zip_equal(instruction.inputs, instruction.outputs))
          if (decides(output))
            deciding.insert(input);
      } else if (llvm::any_of(instruction.outputs, decides)) {
        deciding.insert_range(instruction.inputs);
      }
    }
  }
}

bool onlyCopies(ModuleOp segment) {
  return llvm::all_of(graph::functionIn(segment).front().without_terminator(),
                      llvm::IsaPred<graph::ReshapeOp, graph::ConcatOp>);
}

} // namespace onnxc
