#include "compiler/onnx/flow/DraftPasses.h"

#include "ir/plugin/PluginOps.h"
#include "ir/symbolic/Interval.h"
#include "runtime/format/Model.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;

namespace {

/// What a loop changes, and the sizes of which more is known within it than before it.
class Variants {
public:
  Variants(const Recorded &loop, ArrayRef<graph::Definition> definitions) {
    add(loop);
    const Recorded &end = loop.regions.front().steps.back();
    // What is required within the loop need not hold if it never runs. Each fact may pass that on.
    for (size_t known = 0; std::exchange(known, symbols.size()) != symbols.size();) {
      auto link = [&](const sym::SymbolSet &linked) {
        if (sym::intersect(linked, symbols))
          symbols.insert(linked.begin(), linked.end());
      };
      for (const graph::Requirement &requirement : end.requirements)
        link(requirement.condition.symbols());
      for (const graph::Definition &definition : definitions)
        if (symbols.contains(definition.symbol) ||
            sym::intersect(definition.value.symbols(), symbols))
          symbols.insert(definition.symbol), symbols.merge(definition.value.symbols());
    }
  }

  bool contains(Operation *op) const {
    return isa<graph::CheckOp, plugin::CallOp>(op) ||
           llvm::any_of(op->getOperands(), [&](Value value) { return values.contains(value); }) ||
           sym::intersect(symbolsIn(op), symbols);
  }

  DenseSet<Value> values;
  sym::SymbolSet symbols;

private:
  void add(const Recorded &step) {
    values.insert_range(step.writes);
    symbols.merge(symbolsIn(step.variables));
    symbols.merge(step.round.symbols());
    symbols.merge(step.count.value_or(0).symbols());
    for (const graph::Requirement &requirement : step.unchecked())
      symbols.merge(requirement.condition.symbols());
    for (const Region &region : step.regions)
      for (const Recorded &inner : region.steps)
        add(inner);
  }
};

void hoistFrom(const Recorded &loop, Draft &draft) {
  unsigned body = loop.regions.front().steps.back().scope;
  Variants variants(loop, graph::Sizes::of(draft.function).definitions);
  llvm::SetVector<Operation *> hoisted;
  for (Operation &op : draft.function.front()) {
    if (draft.scopes.at(&op) != body)
      continue;
    // A bias or an activation fuses with the op before it.
    auto isHoisted = [&](Value operand) { return hoisted.contains(operand.getDefiningOp()); };
    if (variants.contains(&op))
      variants.values.insert(op.getResult(0));
    else if (isHeavy(&op) ||
             (isa<graph::ElementwiseOp>(op) && llvm::any_of(op.getOperands(), isHoisted)))
      hoisted.insert(&op);
  }
  for (size_t next = 0; next < hoisted.size(); ++next) {
    draft.scopes[hoisted[next]] = loop.scope;
    for (Value operand : hoisted[next]->getOperands())
      if (Operation *maker = operand.getDefiningOp(); maker && draft.scopes.at(maker) == body)
        hoisted.insert(maker);
  }
}

void hoistWithin(ArrayRef<Recorded> steps, Draft &draft) {
  for (const Recorded &step : steps) {
    for (const Region &region : step.regions)
      hoistWithin(region.steps, draft);
    if (step.op == FlowOp::While)
      hoistFrom(step, draft);
  }
}

} // namespace

void hoistInvariants(Draft &draft) { hoistWithin(draft.steps, draft); }

} // namespace onnxc::importer
