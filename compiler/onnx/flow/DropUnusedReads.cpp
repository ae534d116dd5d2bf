#include "compiler/onnx/flow/DraftPasses.h"

#include "ir/symbolic/Interval.h"
#include "runtime/format/Model.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;
using sym::SymbolSet;

namespace {

class Liveness {
public:
  explicit Liveness(const Draft &draft)
      : definitions(graph::Sizes::of(draft.function).definitions) {
    for (const graph::Definition &definition : definitions)
      sources[definition.symbol].symbols = definition.value.symbols();
    for (const auto &[symbol, most] : draft.bounds)
      sources[symbol].symbols = most.symbols();
    survey(draft.steps);
    while (!values.empty() || !symbols.empty())
      values.empty() ? visit(symbols.pop_back_val()) : visit(values.pop_back_val());
    for (const auto &[symbol, from] : sources)
      if (from.value && !liveSymbols.contains(symbol))
        unused.insert(symbol);
    for (const graph::Definition &definition : definitions)
      if (sym::intersect(definition.value.symbols(), unused))
        unused.insert(definition.symbol);
  }

  /// Variables that are read, and the sizes that are defined from them.
  SymbolSet unused;

private:
  struct Sources {
    SymbolSet symbols;
    Value value;
  };

  void need(const SymbolSet &some) { llvm::append_range(symbols, some); }

  void survey(ArrayRef<Recorded> steps) {
    for (const Recorded &step : steps) {
      // One that refuses a negative size is of use by itself.
      if (isRead(step.op) && (!step.mayBeNegative || step.op == FlowOp::ReadSigned)) {
        for (const sym::Expr &variable : step.variables) {
          sources[variable.name()].symbols.merge(symbolsIn(step.variables));
          sources[variable.name()].value = step.reads.front();
        }
        continue;
      }
      values.append(step.reads);
      values.append(step.writes);
      for (const SymbolSet &some :
           {symbolsIn(step.sizes), symbolsIn(step.variables), step.condition.symbols(),
            step.goesOn.symbols(), step.count.value_or(0).symbols()})
        need(some);
      for (const graph::Requirement &requirement : step.unchecked())
        need(requirement.condition.symbols());
      for (const Region &region : step.regions) {
        survey(region.steps);
        values.append(region.yields);
      }
    }
  }

  void visit(const std::string &symbol) {
    auto found = sources.find(symbol);
    if (!liveSymbols.insert(symbol).second || found == sources.end())
      return;
    need(found->second.symbols);
    if (found->second.value)
      values.push_back(found->second.value);
  }

  void visit(Value value) {
    if (!liveValues.insert(value).second)
      return;
    Operation *op = value.getDefiningOp();
    need(op ? symbolsIn(op) : symbolsIn(graph::typeOf(value).getShape()));
    if (op)
      llvm::append_range(values, op->getOperands());
  }

  std::vector<graph::Definition> definitions;
  std::map<std::string, Sources> sources;
  SmallVector<Value> values;
  SmallVector<std::string> symbols;
  DenseSet<Value> liveValues;
  SymbolSet liveSymbols;
};

void drop(std::vector<Recorded> &steps, const SymbolSet &unused) {
  llvm::erase_if(steps, [&](const Recorded &step) {
    return isRead(step.op) && unused.contains(step.variables.front().name());
  });
  for (Recorded &step : steps) {
    // Those that are still to be checked have only variables that are used.
    step.checked -= std::erase_if(step.requirements, [&](const graph::Requirement &requirement) {
      return sym::intersect(requirement.condition.symbols(), unused);
    });
    for (Region &region : step.regions)
      drop(region.steps, unused);
  }
}

} // namespace

void dropUnusedReads(Draft &draft) {
  if (SymbolSet unused = Liveness(draft).unused; !unused.empty())
    drop(draft.steps, unused);
}

} // namespace onnxc::importer
