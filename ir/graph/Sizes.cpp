#include "ir/graph/Sizes.h"

#include "ir/graph/GraphOps.h"

using namespace mlir;

namespace onnxc::graph {

constexpr StringLiteral kDefinitionsAttr = "graph.definitions";
constexpr StringLiteral kRequirementsAttr = "graph.requirements";
constexpr StringLiteral kTypicalAttr = "graph.typical";
constexpr StringLiteral kAliasesAttr = "graph.aliases";

/// A leading dimension is taken for a batch, and any other for a length or an image's side.
constexpr int64_t kTypicalBatch = 1;
constexpr int64_t kTypicalLength = 256;

void addSources(sym::SymbolSet &symbols, ArrayRef<Definition> definitions) {
  for (const Definition &definition : llvm::reverse(definitions))
    if (symbols.contains(definition.symbol))
      symbols.merge(definition.value.symbols());
}

int64_t typicalLength(size_t count) {
  constexpr size_t kBitsOfProduct = 40;
  return count <= 1 ? kTypicalLength
                    : std::min(kTypicalLength, int64_t{1} << (kBitsOfProduct / count));
}

Sizes Sizes::of(func::FuncOp function) {
  Sizes sizes;
  if (auto list = function->getAttrOfType<ArrayAttr>(kDefinitionsAttr))
    for (ArrayAttr pair : list.getAsRange<ArrayAttr>())
      sizes.definitions.push_back(
          {cast<StringAttr>(pair[0]).str(), cast<ExprAttr>(pair[1]).getValue()});
  if (auto list = function->getAttrOfType<ArrayAttr>(kRequirementsAttr))
    for (ArrayAttr pair : list.getAsRange<ArrayAttr>())
      sizes.requirements.push_back(
          {cast<CondAttr>(pair[0]).getValue(), cast<StringAttr>(pair[1]).str()});
  if (auto table = function->getAttrOfType<DictionaryAttr>(kTypicalAttr))
    for (NamedAttribute entry : table)
      sizes.typical[entry.getName().str()] = cast<IntegerAttr>(entry.getValue()).getInt();
  if (auto list = function->getAttrOfType<ArrayAttr>(kAliasesAttr)) {
    for (ArrayAttr fields : list.getAsRange<ArrayAttr>()) {
      auto number = [&](unsigned field) { return cast<IntegerAttr>(fields[field]).getInt(); };
      sizes.aliases.push_back(
          {number(0), number(1), number(2), cast<ExprAttr>(fields[3]).getValue()});
    }
  }
  return sizes;
}

void Sizes::store(func::FuncOp function) const {
  MLIRContext *context = function.getContext();
  mlir::Builder b(context);
  auto setUnlessEmpty = [&](StringRef name, auto attribute) {
    if (attribute.empty())
      function->removeAttr(name);
    else
      function->setAttr(name, attribute);
  };

  SmallVector<Attribute> pairs;
  for (const auto &[symbol, value] : definitions)
    pairs.push_back(b.getArrayAttr({b.getStringAttr(symbol), ExprAttr::get(context, value)}));
  setUnlessEmpty(kDefinitionsAttr, b.getArrayAttr(pairs));

  pairs.clear();
  for (const auto &[condition, message] : requirements)
    pairs.push_back(b.getArrayAttr({CondAttr::get(context, condition), b.getStringAttr(message)}));
  setUnlessEmpty(kRequirementsAttr, b.getArrayAttr(pairs));

  pairs.clear();
  for (const auto &[output, input, axis, capacity] : aliases)
    pairs.push_back(b.getArrayAttr({b.getI64IntegerAttr(output), b.getI64IntegerAttr(input),
                                    b.getI64IntegerAttr(axis), ExprAttr::get(context, capacity)}));
  setUnlessEmpty(kAliasesAttr, b.getArrayAttr(pairs));

  NamedAttrList table;
  for (const auto &[symbol, value] : typical)
    table.append(symbol, b.getI64IntegerAttr(value));
  setUnlessEmpty(kTypicalAttr, table.getDictionary(context));
}

static SmallVector<Attribute> listOf(func::FuncOp function, StringRef name) {
  auto list = function->getAttrOfType<ArrayAttr>(name);
  return list ? SmallVector<Attribute>(list.getValue()) : SmallVector<Attribute>();
}

bool Sizes::add(func::FuncOp function, const Requirement &requirement) {
  mlir::Builder b(function.getContext());
  Attribute condition = CondAttr::get(b.getContext(), requirement.condition);
  SmallVector<Attribute> pairs = listOf(function, kRequirementsAttr);
  if (llvm::any_of(pairs, [&](Attribute pair) { return cast<ArrayAttr>(pair)[0] == condition; }))
    return false;
  pairs.push_back(b.getArrayAttr({condition, b.getStringAttr(requirement.message)}));
  function->setAttr(kRequirementsAttr, b.getArrayAttr(pairs));
  return true;
}

Definition Sizes::define(func::FuncOp function, const sym::Expr &value) {
  mlir::Builder b(function.getContext());
  Attribute wanted = ExprAttr::get(b.getContext(), value);
  SmallVector<Attribute> pairs = listOf(function, kDefinitionsAttr);
  for (Attribute pair : pairs)
    if (cast<ArrayAttr>(pair)[1] == wanted)
      return {cast<StringAttr>(cast<ArrayAttr>(pair)[0]).str(), value};

  auto isTaken = [&](const std::string &name) {
    Attribute text = b.getStringAttr(name);
    sym::Expr symbol = sym::Expr::symbol(name);
    return llvm::any_of(pairs, [&](Attribute pair) { return cast<ArrayAttr>(pair)[0] == text; }) ||
           llvm::any_of(function.getArguments(), [&](Value argument) {
             return llvm::is_contained(typeOf(argument).getShape(), symbol);
           });
  };
  std::string name = "size" + std::to_string(pairs.size());
  while (isTaken(name))
    name += '_';
  pairs.push_back(b.getArrayAttr({b.getStringAttr(name), wanted}));
  function->setAttr(kDefinitionsAttr, b.getArrayAttr(pairs));
  return {name, value};
}

/// Of divisions, minima, maxima and choices.
static int nestingOf(const sym::Expr &expr) {
  using Kind = sym::Expr::Kind;
  if (expr.operands().empty())
    return 0;
  int deepest = 0;
  for (const sym::Expr &operand : expr.operands())
    deepest = std::max(deepest, nestingOf(operand));
  return deepest + (expr.kind() != Kind::Sum && expr.kind() != Kind::Product);
}

bool needsName(const sym::Expr &size) {
  // The product of three strided sides stays whole, so that a reshape can take it apart again.
  constexpr int64_t kMaxWeight = 256;
  constexpr size_t kMaxTerms = 12;
  constexpr int kMaxNesting = 2;
  return size.weight() > kMaxWeight || size.operands().size() > kMaxTerms ||
         nestingOf(size) > kMaxNesting;
}

/// Calls `visit` with each symbol in an argument's shape or capacity, and the axis where it stands.
static void forEachArgumentSymbol(func::FuncOp function,
                                  function_ref<void(const std::string &, int64_t guess)> visit) {
  for (Type type : function.getArgumentTypes())
    if (auto tensor = dyn_cast<TensorType>(type)) {
      int64_t length = typicalLength(llvm::count_if(
          tensor.getShape(), [](const sym::Expr &size) { return !size.constant(); }));
      for (auto [axis, size] : llvm::enumerate(tensor.getShape()))
        for (const std::string &symbol : size.symbols())
          visit(symbol, axis == 0 ? kTypicalBatch : length);
    }
  for (const Alias &alias : Sizes::of(function).aliases)
    for (const std::string &symbol : alias.capacity.symbols())
      visit(symbol, alias.axis == 0 ? kTypicalBatch : kTypicalLength);
}

sym::Analyzer analyzerFor(func::FuncOp function) {
  sym::Analyzer facts;
  sym::SymbolSet seen;
  forEachArgumentSymbol(function, [&](const std::string &symbol, int64_t) {
    if (seen.insert(symbol).second)
      facts.assume(sym::Expr::symbol(symbol) >= 0);
  });
  Sizes sizes = Sizes::of(function);
  for (const Definition &definition : sizes.definitions)
    definition.teach(facts);
  for (const Requirement &requirement : sizes.requirements)
    facts.assume(requirement.condition);
  return facts;
}

void Definition::teach(sym::Analyzer &facts) const {
  sym::Expr name = sym::Expr::symbol(symbol);
  if (needsName(value))
    facts.name(name, value);
  facts.assume(name >= 0);
  if (!needsName(value))
    facts.assume(sym::eq(name, value));
}

sym::Valuation typicalSizes(func::FuncOp function, sym::Valuation instead) {
  Sizes sizes = Sizes::of(function);
  sym::Analyzer facts = analyzerFor(function);
  sym::Valuation values = std::move(instead);
  values.insert(sizes.typical.begin(), sizes.typical.end());
  forEachArgumentSymbol(function, [&](const std::string &symbol, int64_t guess) {
    sym::Range range = facts.range(sym::Expr::symbol(symbol));
    guess = std::max(guess, range.min.value_or(0));
    values.try_emplace(symbol, std::min(guess, range.max.value_or(guess)));
  });
  for (const auto &[symbol, value] : sizes.definitions)
    values[symbol] = std::max<int64_t>(value.evaluate(values).value_or(kTypicalLength), 0);
  return values;
}

} // namespace onnxc::graph
