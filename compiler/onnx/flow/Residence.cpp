#include "compiler/onnx/flow/Residence.h"

#include "ir/plugin/PluginOps.h"
#include "runtime/format/Model.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;
using graph::Shape;
using graph::typeOf;
using sym::Expr;
using sym::SymbolSet;

namespace {

/// At its bound a tensor costs memory, and blocks that have nothing to do. Past this many elements
/// a wait is cheaper, unless the model has tensors that large anyway.
constexpr int64_t kMostElements = 1 << 26;
/// An input's size may be this many times its typical one. A bound may then outgrow the model's
/// other tensors only so much, since the size itself may not grow at all.
constexpr int64_t kStretch = 1 << 12, kMostExcess = 8;
/// A kernel takes an address for each.
constexpr size_t kMostVariables = 256;

constexpr const char *kKeepsList = "has a sequence, an optional or a result of several ranks";

SymbolSet symbolsOf(Value value) { return symbolsIn(typeOf(value).getShape()); }

SymbolSet joined(SymbolSet a, const SymbolSet &b) {
  a.insert(b.begin(), b.end());
  return a;
}

SymbolSet decidersOf(const Recorded &step) {
  return step.op == FlowOp::If ? step.condition.symbols() : step.round.symbols();
}

class Chooser {
public:
  Chooser(Draft &draft, const Expr &seed)
      : draft(draft), definitions(graph::Sizes::of(draft.function).definitions),
        typical(graph::typicalSizes(draft.function)) {
    for (const graph::Definition &definition : definitions) {
      sources[definition.symbol] = definition.value.symbols();
      values.emplace(definition.symbol, definition.value);
    }
    counters.insert(seed.name());
    stretchInputs();
    survey(draft.steps, {});
    surveyOps();
    for (const auto &[symbol, from] : sources)
      for (const std::string &source : from)
        followers[source].insert(symbol);
  }

  Residence run() && {
    do
      spread();
    while (demote(unbounded()) || demote(neededByCpu()) || demote(tooLarge(1)) ||
           demote(outgrowing()));
    result.isCapturable = !hasListPorts && llvm::all_of(reads, [&](const Read &read) {
      return result.symbols.contains(read.variable);
    });
    // Only a graph that is replayed needs the device to count its draws.
    if (result.isCapturable)
      result.symbols.merge(counters);
    for (const std::string &symbol : result.symbols)
      if (std::optional<int64_t> most = reachOf(symbol).most)
        result.most[symbol] = *most;
    return std::move(result);
  }

private:
  /// `variable` stands for all that it sets.
  struct Read {
    std::string variable;
    /// Of the regions around it.
    SymbolSet deciders;
  };
  /// A tensor that needs memory for its bound, and the node that makes it.
  struct Limit {
    Shape shape;
    std::string node;
  };
  /// Symbols that the CPU must know, each with a clause that says why.
  using Demands = std::map<std::string, std::string>;
  static void add(Demands &demands, const SymbolSet &symbols, const std::string &reason) {
    for (const std::string &symbol : symbols)
      demands.try_emplace(symbol, reason);
  }
  /// A symbol's bound at the typical sizes, and the sizes on the CPU that it depends on.
  struct Reach {
    std::optional<int64_t> most;
    SymbolSet known;
  };

  //===- What the model asks -===//

  void stretchInputs() {
    constexpr size_t kMostTried = 16;
    sym::Analyzer facts = graph::analyzerFor(draft.function);
    SymbolSet dimensions;
    for (Type input : draft.function.getArgumentTypes())
      dimensions.merge(symbolsIn(cast<graph::TensorType>(input).getShape()));
    // Dimensions of one name grow together.
    std::map<StringRef, sym::Valuation> byName;
    for (const std::string &symbol : dimensions) {
      int64_t far = std::clamp<int64_t>(typical.at(symbol), 1, INT32_MAX) * kStretch;
      byName[StringRef(symbol).split('@').first][symbol] =
          std::min(far, facts.range(Expr::symbol(symbol)).max.value_or(far));
    }
    for (const auto &[name, sizes] : byName)
      if (stretched.size() < kMostTried)
        stretched.push_back(graph::typicalSizes(draft.function, sizes));
  }

  /// Gives the variables that the steps set.
  SymbolSet survey(ArrayRef<Recorded> steps, const SymbolSet &deciders) {
    SymbolSet assigned;
    for (auto [position, step] : llvm::enumerate(steps)) {
      assigned.merge(symbolsIn(step.variables));
      llvm::append_range(needed, step.reads);
      switch (step.op) {
      case FlowOp::Call:
        for (const graph::Requirement &requirement : step.unchecked())
          computedWith.merge(requirement.condition.symbols());
        break;
      case FlowOp::Read:
      case FlowOp::ReadSigned:
        surveyRead(step, steps.drop_front(position), deciders);
        break;
      case FlowOp::If:
      case FlowOp::While:
        assigned.merge(surveyRegions(step, deciders));
        break;
      case FlowOp::Set:
        counters.insert(step.variables.front().name());
        break;
      case FlowOp::Return:
        surveyPorts(step);
        break;
      case FlowOp::Move:
        break;
      default:
        // Only the CPU keeps sequences, and refuses a run.
        std::string reason = fmt::format("node {:?} {}", step.node,
                                         step.op == FlowOp::Fail      ? "may refuse the run"
                                         : step.op == FlowOp::Reshape ? "packs its elements"
                                                                      : kKeepsList);
        add(forCpu, joined(symbolsIn(step.sizes), deciders), reason);
        for (Value value : step.reads)
          add(forCpu, symbolsOf(value), reason);
      }
    }
    return assigned;
  }

  void surveyRead(const Recorded &step, ArrayRef<Recorded> later, const SymbolSet &deciders) {
    const Expr &first = step.variables.front();
    reads.push_back({first.name(), deciders});
    for (const Expr &variable : step.variables) {
      data.insert(variable.name());
      if (variable != first)
        sources[variable.name()] = {first.name()};
    }
    if (step.variables.size() == 1 && !draft.bounds.contains(first.name()))
      findClaim(first, later);
  }

  /// A requirement such as `k <= n`, where n is known before k is.
  void findClaim(const Expr &variable, ArrayRef<Recorded> later) {
    SymbolSet pending;
    for (const Recorded &step : later) {
      pending.merge(symbolsIn(step.variables));
      pending.merge(step.round.symbols());
      for (const auto &[condition, message] : step.unchecked()) {
        for (const sym::Cond &part : condition.kind() == sym::Cond::Kind::And
                                         ? condition.operands()
                                         : std::span(&condition, 1)) {
          if (part.kind() != sym::Cond::Kind::NonNegative)
            continue;
          Expr most = part.expr() + variable;
          SymbolSet used = most.symbols();
          addSources(used, definitions);
          if (!part.uses(variable.name()) || sym::intersect(used, pending))
            continue;
          draft.bounds.emplace(variable.name(), max(most, 0));
          result.claims[variable.name()] = message;
          return;
        }
      }
    }
  }

  SymbolSet surveyRegions(const Recorded &step, const SymbolSet &outer) {
    SymbolSet own = decidersOf(step), inside;
    if (step.op == FlowOp::While) {
      sources[step.round.name()] = joined(joined(step.condition.symbols(), step.goesOn.symbols()),
                                          step.count.value_or(0).symbols());
      inside = joined(symbolsIn(step.variables), own);
    }
    for (const Region &region : step.regions) {
      inside.merge(survey(region.steps, joined(outer, own)));
      llvm::append_range(needed, region.yields);
    }
    size_t numMerged = step.op == FlowOp::If ? step.writes.size() : step.reads.size();
    for (auto [number, merged] : llvm::enumerate(step.writes)) {
      SmallVector<Value, 3> given;
      for (const Region &region : step.regions)
        given.push_back(region.yields[number]);
      if (number < step.reads.size())
        given.push_back(step.reads[number]);
      if (number < numMerged)
        surveyMerge(step, merged, given, inside);
      else
        surveyStack(step, merged, given.front(), outer);
    }
    return inside;
  }

  void surveyMerge(const Recorded &step, Value merged, ArrayRef<Value> given,
                   const SymbolSet &inside) {
    if (draft.irregular.contains(merged)) {
      std::string reason = fmt::format("node {:?} {}", step.node, kKeepsList);
      add(forCpu, decidersOf(step), reason);
      for (Value value : given)
        add(forCpu, symbolsOf(value), reason);
      return;
    }
    limits.push_back({Shape(typeOf(merged).getShape()), step.node});
    for (auto [axis, size] : llvm::enumerate(typeOf(merged).getShape())) {
      if (!llvm::is_contained(step.variables, size))
        continue;
      sources[size.name()].merge(decidersOf(step));
      for (Value value : given)
        sources[size.name()].merge(typeOf(value).getDim(axis).symbols());
      setWithin[size.name()] = inside;
    }
  }

  void surveyStack(const Recorded &loop, Value stack, Value entry, const SymbolSet &outer) {
    ArrayRef<Expr> shape = typeOf(stack).getShape().drop_front();
    SymbolSet sizes = joined(symbolsIn(shape), symbolsOf(entry));
    if (sym::intersect(symbolsIn(shape), symbolsIn(loop.variables)))
      add(forCpu, loop.round.symbols(),
          fmt::format("node {:?} stacks results whose shapes vary", loop.node));
    stacks.emplace_back(loop.round.name(), joined(sizes, outer));
    limits.push_back({Shape(typeOf(stack).getShape()), loop.node});
    limits.back().shape.front() = loop.round;
  }

  void surveyPorts(const Recorded &end) {
    auto isIrregular = [&](Value value) { return draft.irregular.contains(value); };
    hasListPorts = llvm::any_of(end.reads, isIrregular) ||
                   llvm::any_of(draft.function.getArguments().take_front(
                                    draft.function.getArgumentTypes().size()),
                                isIrregular);
    for (Value output : hasListPorts ? ArrayRef(end.reads) : ArrayRef<Value>())
      add(forCpu, symbolsOf(output), fmt::format("the model {}", kKeepsList));
  }

  /// Those that are needed, since imports that were given up leave others.
  void surveyOps() {
    DenseSet<Operation *> seen;
    DenseSet<Type> types;
    while (!needed.empty()) {
      Operation *op = needed.pop_back_val().getDefiningOp();
      if (!op || !seen.insert(op).second)
        continue;
      llvm::append_range(needed, op->getOperands());
      auto node = [&] {
        SmallVector<StringRef> nodes = graph::nodeNames(op->getLoc());
        return nodes.empty() ? "" : nodes.front().str();
      };
      if (isa<plugin::CallOp>(op))
        add(forCpu, symbolsIn(op), fmt::format("node {:?} is a plugin", node()));
      if (!isa<graph::SizesOp>(op))
        computedWith.merge(symbolsIn(op));
      if (graph::TensorType type = typeOf(op->getResult(0)); types.insert(type).second)
        limits.push_back({Shape(type.getShape()), node()});
    }
    addSources(computedWith, definitions);
  }

  //===- Choosing -===//

  void spread() {
    result.symbols.clear();
    reaches.clear();
    SmallVector<std::string> pending;
    for (const Read &read : reads)
      if (!result.reasons.contains(read.variable))
        pending.push_back(read.variable);
    while (!pending.empty())
      if (std::string symbol = pending.pop_back_val(); result.symbols.insert(symbol).second)
        llvm::append_range(pending, followers[symbol]);
  }

  /// Has the CPU read all that these follow from. False if it knows them already.
  bool demote(const Demands &demands) {
    size_t before = result.reasons.size();
    for (const auto &[wanted, reason] : demands)
      for (SmallVector<std::string> pending = {wanted}; !pending.empty();)
        if (std::string symbol = pending.pop_back_val();
            result.symbols.contains(symbol) && result.reasons.try_emplace(symbol, reason).second)
          llvm::append_range(pending, sources[symbol]);
    return result.reasons.size() > before;
  }

  Demands neededByCpu() const {
    Demands demands = forCpu;
    for (const Read &read : reads)
      if (!result.symbols.contains(read.variable))
        add(demands, read.deciders, result.reasons.at(read.variable));
    for (const auto &[round, sizes] : stacks)
      if (!result.symbols.contains(round))
        add(demands, sizes, "a loop that the CPU runs stacks results of that size");
    return demands;
  }

  /// Arithmetic on data without a bound could overflow, which only the CPU notices.
  Demands unbounded() {
    Demands demands;
    for (const std::string &symbol : data)
      if (computedWith.contains(symbol) && result.symbols.contains(symbol) && !reachOf(symbol).most)
        demands[symbol] = fmt::format("the {} has no bound", symbol);
    return demands;
  }

  Demands outgrowing() {
    Demands demands;
    for (const sym::Valuation &sizes : stretched) {
      llvm::SaveAndRestore atOtherSizes(typical, sizes);
      llvm::SaveAndRestore anew(reaches, {});
      demands.merge(tooLarge(kMostExcess));
    }
    return demands;
  }

  Demands tooLarge(int64_t excess) {
    int64_t largest = 0;
    for (const Limit &limit : limits)
      if (!result.holds(symbolsIn(limit.shape)))
        largest = std::max(largest, sym::product(limit.shape).evaluate(typical).value_or(0));
    int64_t allowed = std::max(std::min(largest, INT64_MAX / excess) * excess, kMostElements);
    Demands demands;
    for (const Limit &limit : limits) {
      SymbolSet used = symbolsIn(limit.shape);
      if (!result.holds(used))
        continue;
      std::string flaw = flawOf(limit.shape, allowed);
      if (result.symbols.size() > kMostVariables && countVariables(used) > kMostVariables)
        flaw = fmt::format("has a shape that follows from over {} sizes", kMostVariables);
      if (!flaw.empty())
        add(demands, used,
            fmt::format("{}a tensor of node {:?} {}", excess > 1 ? "with larger inputs, " : "",
                        limit.node, flaw));
    }
    return demands;
  }

  size_t countVariables(SymbolSet symbols) const {
    addSources(symbols, definitions);
    return llvm::count_if(symbols, [&](const std::string &symbol) {
      return result.symbols.contains(symbol) && !values.contains(symbol);
    });
  }

  /// Empty if memory can be reserved for its bound.
  std::string flawOf(ArrayRef<Expr> shape, int64_t allowed) {
    int64_t elements = 1, numGrowing = 0;
    bool overflows = false;
    for (const Expr &size : shape) {
      Reach reach = reachOf(size);
      if (!reach.most)
        return "has a size without a bound";
      overflows |= llvm::MulOverflow(elements, *reach.most, elements) != 0;
      numGrowing += result.holds(size) && !reach.known.empty();
    }
    if (overflows || elements > allowed)
      return fmt::format("would have over {} elements at its bound", allowed);
    // With two such sides, the bound would outgrow the inputs.
    return numGrowing > 1 ? "has two sizes whose bounds grow with the inputs" : "";
  }

  Reach reachOf(const Expr &size) {
    Expr upper = sym::upperBound(size, result.symbols);
    Reach reach;
    sym::Valuation at;
    for (const std::string &symbol : upper.symbols()) {
      Reach own = reachOf(symbol);
      if (own.most)
        at[symbol] = *own.most;
      reach.known.merge(own.known);
    }
    reach.most = max(upper, 0).evaluate(at);
    return reach;
  }

  Reach reachOf(const std::string &symbol) {
    if (!result.symbols.contains(symbol)) {
      SymbolSet known = {symbol};
      addSources(known, definitions);
      return {typical.at(symbol), known};
    }
    // While it is being found it has none, so a bound that rests on itself is no bound.
    if (auto [found, isNew] = reaches.try_emplace(symbol); !isNew)
      return found->second;
    Reach reach = values.contains(symbol)         ? reachOf(values.at(symbol))
                  : draft.bounds.contains(symbol) ? reachOf(draft.bounds.at(symbol))
                                                  : Reach();
    // Its memory is reserved before the region.
    if (sym::intersect(reach.known, setWithin[symbol]))
      reach.most.reset();
    return reaches[symbol] = reach;
  }

  Draft &draft;
  std::vector<graph::Definition> definitions;
  std::map<std::string, Expr> values;
  sym::Valuation typical;
  /// The typical sizes, each time with one of the inputs' far larger.
  std::vector<sym::Valuation> stretched;

  std::map<std::string, SymbolSet> sources, followers;
  /// For a dimension of a region's result, the variables that the region sets.
  std::map<std::string, SymbolSet> setWithin;
  std::vector<Read> reads;
  std::vector<Limit> limits;
  /// A loop's round, and what the CPU must know to stack its results.
  std::vector<std::pair<std::string, SymbolSet>> stacks;
  SmallVector<Value> needed;
  SymbolSet data, counters, computedWith;
  Demands forCpu;
  bool hasListPorts = false;

  std::map<std::string, Reach> reaches;
  Residence result;
};

} // namespace

Residence Residence::choose(Draft &draft, const Expr &seed) { return Chooser(draft, seed).run(); }

bool Residence::steers(const Recorded &step) const { return holds(decidersOf(step)); }

} // namespace onnxc::importer
