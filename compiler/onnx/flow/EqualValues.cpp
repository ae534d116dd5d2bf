#include "compiler/onnx/flow/EqualValues.h"

#include "mlir/IR/Operation.h"

using namespace mlir;

namespace onnxc::importer {

Value EqualValues::leaderOf(Value value) {
  // Chains may be too long for recursion.
  SmallVector<Value> pending = {value};
  while (!pending.empty()) {
    Value next = pending.back();
    Operation *op = next.getDefiningOp();
    if (!op || leaders.contains(next)) {
      leaders.try_emplace(pending.pop_back_val(), next);
      continue;
    }
    size_t before = pending.size();
    llvm::copy_if(op->getOperands(), std::back_inserter(pending),
                  [&](Value operand) { return !leaders.contains(operand); });
    if (pending.size() > before)
      continue;
    std::vector<const void *> definition = {op->getName().getAsOpaquePointer(),
                                            op->getAttrDictionary().getAsOpaquePointer(),
                                            next.getType().getAsOpaquePointer()};
    for (Value operand : op->getOperands())
      definition.push_back(leaders.at(operand).getAsOpaquePointer());
    leaders[next] = byDefinition.try_emplace(std::move(definition), next).first->second;
  }
  return leaders.at(value);
}

} // namespace onnxc::importer
