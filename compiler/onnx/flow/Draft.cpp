#include "compiler/onnx/flow/Draft.h"

#include "compiler/onnx/model/Error.h"
#include "ir/plugin/PluginOps.h"
#include "ir/routine/RoutineOps.h"

using namespace mlir;

namespace onnxc::importer {
using graph::Shape;
using sym::Expr;

bool isHeavy(Operation *op) {
  return isa<graph::ReduceOp, graph::PoolOp, graph::MatmulOp, graph::ConvOp, graph::AttentionOp,
             graph::ScatterOp, plugin::CallOp>(op) ||
         routine::isRoutine(op);
}

std::string escaped(StringRef text) {
  std::string result;
  for (char c : text)
    result.append(c == '{' || c == '}' ? 2 : 1, c);
  return result;
}

sym::SymbolSet symbolsIn(ArrayRef<Expr> sizes) {
  sym::SymbolSet symbols;
  for (const Expr &size : sizes)
    symbols.merge(size.symbols());
  return symbols;
}

sym::SymbolSet symbolsIn(Operation *op) {
  sym::SymbolSet symbols;
  auto add = [&](ArrayRef<Expr> sizes) { symbols.merge(symbolsIn(sizes)); };
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    add(graph::typeOf(value).getShape());
  op->getAttrDictionary().walk([&](graph::ExprsAttr exprs) { add(exprs.getValue()); });
  op->getAttrDictionary().walk([&](graph::ExprAttr expr) { add(expr.getValue()); });
  return symbols;
}

bool dependOn(sym::SymbolSet symbols, ArrayRef<Expr> variables,
              ArrayRef<graph::Definition> definitions) {
  addSources(symbols, definitions);
  return llvm::any_of(variables,
                      [&](const Expr &variable) { return symbols.contains(variable.name()); });
}

void tidy(func::FuncOp function, const sym::Analyzer &facts) {
  // Each was possible when it was made, but later ones may have ruled it out.
  for (const graph::Requirement &requirement : graph::Sizes::of(function).requirements)
    if (facts.canProve(!requirement.condition))
      fail("{}\n  note: no input shapes allow both this and what the rest of the model needs",
           requirement.message);
  std::unordered_map<Expr, Expr> simplest;
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front()))) {
    if (op.use_empty()) {
      if (!isa<func::ReturnOp>(op))
        op.erase();
      continue;
    }
    graph::TensorType type = graph::typeOf(op.getResult(0));
    Shape shape(type.getShape());
    for (Expr &size : shape) {
      auto [entry, isNew] = simplest.try_emplace(size);
      if (isNew)
        entry->second = facts.simplify(size);
      size = entry->second;
    }
    op.getResult(0).setType(graph::TensorType::get(shape, type.getElementType()));
  }
  function.setType(FunctionType::get(function.getContext(), function.front().getArgumentTypes(),
                                     function.front().getTerminator()->getOperandTypes()));
}

} // namespace onnxc::importer
