#include "compiler/onnx/NameHints.h"

#include "compiler/onnx/flow/FlowBuilder.h"

using namespace mlir;
using onnxc::sym::Expr;

namespace onnxc::importer {

EqualDimensions EqualDimensions::byName(ArrayRef<Namesakes> names) {
  EqualDimensions equal;
  for (const Namesakes &each : names)
    if (each.isHint)
      for (const Expr &symbol : llvm::drop_begin(each.symbols))
        equal.always.emplace(symbol.name(), each.symbols.front());
  return equal;
}

NameHints::NameHints(ArrayRef<Namesakes> names, func::FuncOp function, graph::Builder &builder,
                     EqualDimensions &equal)
    : names(names), function(function), b(builder), equal(equal) {
  for (auto [number, each] : llvm::enumerate(names))
    for (auto [position, symbol] : llvm::enumerate(each.symbols))
      places[symbol.name()] = {number, position};
  // The keys and values of two layers.
  constexpr size_t kFewestCaches = 4;
  sym::Substitution byName = EqualDimensions::byName(names).always;
  llvm::MapVector<Type, SmallVector<Value>> alike;
  for (Value input : function.getArguments())
    if (graph::TensorType type = graph::typeOf(input); type.getRank() >= 4)
      alike[graph::TensorType::get(
                llvm::map_to_vector(type.getShape(),
                                    [&](const Expr &size) { return size.substitute(byName); }),
                type.getElementType())]
          .push_back(input);
  for (const auto &[type, inputs] : alike)
    if (inputs.size() >= kFewestCaches)
      for (Value input : inputs)
        caches[input] = type;
}

void NameHints::require(const Expr &a, const Expr &other) {
  b.require(eq(a, other), [&] {
    return fmt::format("the dimensions {} and {} have one name, and must be equal", a, other);
  });
}

void NameHints::enter(const GraphDef &subgraph) {
  observe();
  levels.emplace_back().graph = &subgraph;
  if (auto found = equal.within.find(&subgraph); found != equal.within.end())
    for (const auto &[symbol, earlier] : found->second)
      if (Expr own = Expr::symbol(symbol).substitute(equal.always),
          other = earlier.substitute(equal.always);
          !b.facts().canProve(ne(own, other)))
        require(own, other);
}

void NameHints::leave() { levels.pop_back(); }

void NameHints::unite(const Expr &a, const Expr &other) {
  const GraphDef *graph = levels.back().graph;
  sym::Substitution &known = graph ? equal.within[graph] : equal.always;
  Expr earlier = a.substitute(known), later = other.substitute(known);
  if (earlier == later || !places.contains(earlier.name()) || !places.contains(later.name()))
    return;
  if (places.at(later.name()) < places.at(earlier.name()))
    std::swap(earlier, later);
  for (auto &[symbol, value] : known)
    value = value == later ? earlier : value;
  known.emplace(later.name(), earlier);
}

void NameHints::observe() {
  if (names.empty())
    return;
  Block &block = function.front();
  for (Operation &op :
       llvm::make_range(last ? ++last->getIterator() : block.begin(), block.end())) {
    last = &op;
    for (Value operand : op.getOperands())
      if (caches.contains(operand))
        relyOnNamesOfCache(operand);
    auto &pending = levels.back().pending;
    if (isa<graph::BroadcastOp, graph::ReshapeOp>(op) && followsProduct)
      pending.push_back(&op);
    if (!isa<graph::MatmulOp, graph::ConvOp>(op))
      continue;
    followsProduct = true;
    for (Value factor : op.getOperands())
      if (auto broadcast = factor.getDefiningOp<graph::BroadcastOp>())
        pending.push_back(broadcast);
    for (Operation *move : std::exchange(pending, {}))
      relyOnNamesIn(move);
  }
}

void NameHints::relyOn(const Expr &a, const Expr &other) {
  if (a == other || b.facts().canProve(ne(a, other)))
    return;
  unite(a, other);
  // That keeps the sizes simple for the rest of this import.
  require(a, other);
}

void NameHints::relyOnNamesOfCache(Value cache) {
  ArrayRef<Expr> shape = graph::typeOf(cache).getShape();
  // Images have no fixed width, and those of several sizes do come under one name.
  if (!b.facts().simplify(shape.back()).constant())
    return;
  Value first = levels.back().firstCaches.try_emplace(caches.at(cache), cache).first->second;
  for (auto [a, other] : llvm::zip_equal(graph::typeOf(first).getShape(), shape))
    relyOn(a, other);
}

void NameHints::relyOnNamesIn(Operation *move) {
  graph::TensorType input = graph::typeOf(move->getOperand(0)),
                    result = graph::typeOf(move->getResult(0));
  if (isa<graph::ReshapeOp>(move)) {
    Expr from = input.getNumElements(), to = result.getNumElements();
    if (!std::ranges::includes(from.symbols(), to.symbols()))
      relyOnNames(from, to);
    return;
  }
  for (auto [from, to] : llvm::zip(input.getShape(), result.getShape()))
    if (!from.constant() && !b.facts().canProveEqual(from, to))
      relyOnNames(from, to);
}

void NameHints::relyOnNames(const Expr &from, const Expr &to) {
  std::vector<graph::Definition> definitions = graph::Sizes::of(function).definitions;
  // A size that came of broadcasting is a choice among those that met.
  graph::Shape met = {from, to};
  auto add = [&](const Expr &size) {
    if (!llvm::is_contained(met, size))
      met.push_back(size);
  };
  for (size_t next = 0; next < met.size(); ++next) {
    Expr size = met[next];
    if (size.kind() == Expr::Kind::Select)
      llvm::for_each(size.operands(), add);
    for (const graph::Definition &definition : definitions)
      if (size.kind() == Expr::Kind::Symbol && size.name() == definition.symbol)
        add(definition.value);
  }

  // Two sizes are alike if they are equal in a sample where all the names hold.
  constexpr int64_t kFirstSample = 64, kSampleStep = 8;
  sym::Valuation sample;
  auto fill = [&](const Expr &size) {
    for (const std::string &symbol : size.symbols()) {
      auto place = places.find(symbol);
      size_t number = place != places.end() ? place->second.first : names.size() + sample.size();
      sample.try_emplace(symbol, kFirstSample + kSampleStep * static_cast<int64_t>(number));
    }
    return size.evaluate(sample).value_or(0);
  };
  for (const graph::Definition &definition : definitions)
    sample[definition.symbol] = fill(definition.value);
  std::map<int64_t, sym::SymbolSet> alike;
  for (const Expr &size : met)
    if (size.kind() != Expr::Kind::Select &&
        llvm::none_of(definitions, [&](const graph::Definition &definition) {
          return size == Expr::symbol(definition.symbol);
        }))
      alike[fill(size)].merge(size.symbols());

  for (auto &[value, symbols] : alike) {
    addSources(symbols, definitions);
    std::map<size_t, Expr> firsts;
    for (const std::string &name : symbols) {
      auto place = places.find(name);
      if (place == places.end() || !names[place->second.first].isHint)
        continue;
      Expr symbol = Expr::symbol(name);
      relyOn(firsts.try_emplace(place->second.first, symbol).first->second, symbol);
    }
  }
}

void NameHints::finish() {
  for (const Namesakes &each : names) {
    std::unordered_map<Expr, Expr> firsts;
    for (const Expr &symbol : each.symbols)
      unite(firsts.try_emplace(b.facts().simplify(symbol), symbol).first->second, symbol);
  }
}

} // namespace onnxc::importer
