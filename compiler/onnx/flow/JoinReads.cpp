#include "compiler/onnx/flow/Linearize.h"

#include "runtime/format/Model.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;

static bool onlyReads(const Recorded &step) { return isRead(step.op) || step.op == FlowOp::Move; }

/// For each value, the position of the last step that it needs.
static DenseMap<Value, size_t> findLastNeeds(const LinearFlow &flow, func::FuncOp function) {
  DenseMap<Value, size_t> last;
  std::map<std::string, size_t> ofSymbol;
  for (auto [position, step] : llvm::enumerate(flow.steps)) {
    for (Value value : step.writes)
      last.try_emplace(value, position);
    for (const sym::Expr &variable : step.variables)
      ofSymbol.try_emplace(variable.name(), position);
  }
  for (const auto &[symbol, home] : flow.homes)
    ofSymbol[symbol] = last.lookup(home.vector);
  auto lastOf = [&](const sym::SymbolSet &symbols) {
    size_t position = 0;
    for (const std::string &symbol : symbols)
      position = std::max(position, ofSymbol[symbol]);
    return position;
  };
  for (const graph::Definition &definition : graph::Sizes::of(function).definitions)
    ofSymbol[definition.symbol] = lastOf(definition.value.symbols());
  for (Operation &op : function.front()) {
    size_t position = lastOf(symbolsIn(&op));
    for (Value operand : op.getOperands())
      position = std::max(position, last.lookup(operand));
    last[op.getResult(0)] = position;
  }
  return last;
}

void joinReads(LinearFlow &flow, func::FuncOp function) {
  DenseMap<Value, size_t> lastNeeds = findLastNeeds(flow, function);
  std::vector<Recorded> &steps = flow.steps;
  // The last cut, if only reads have followed it.
  std::optional<size_t> open;
  for (auto [position, step] : llvm::enumerate(steps)) {
    if (onlyReads(step))
      continue;
    if (step.op != FlowOp::Call || !step.writes.empty()) {
      open.reset();
      continue;
    }
    ArrayRef<Recorded> readers = ArrayRef(steps).drop_front(position + 1).take_while(onlyReads);
    // The last cut before a region also has what the region needs from outside.
    const Recorded &next = *readers.end();
    bool joins = open && steps[*open].scope == step.scope && step.unchecked().empty() &&
                 !readers.empty() && next.op == FlowOp::Call && next.scope == step.scope &&
                 llvm::all_of(readers, [&](const Recorded &reader) {
                   return llvm::all_of(reader.reads, [&](Value value) {
                     return !value.getDefiningOp() || lastNeeds.lookup(value) <= *open;
                   });
                 });
    if (joins)
      step = {{.op = FlowOp::Move}};
    else
      open = position;
  }
}

} // namespace onnxc::importer
