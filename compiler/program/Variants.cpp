#include "compiler/program/Variants.h"

#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"
#include "ir/plugin/PluginOps.h"
#include "passes/Passes.h"
#include "schedules/LowBatch.h"

#include "mlir/IR/Verifier.h"

#include <fmt/ranges.h>

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

/// The users that a server is taken to have, where it has several.
constexpr int64_t kTypicalUsers = 32;

bool holdsState(Value keys, ArrayRef<Alias> aliases) {
  llvm::SetVector<Value> sources;
  sources.insert(keys);
  for (size_t next = 0; next < sources.size(); ++next) {
    if (Operation *op = sources[next].getDefiningOp()) {
      if (!isa<MatmulOp, ConvOp, AttentionOp>(op))
        sources.insert_range(op->getOperands());
    } else if (llvm::is_contained(llvm::map_range(aliases, std::mem_fn(&Alias::input)),
                                  cast<BlockArgument>(sources[next]).getArgNumber())) {
      return true;
    }
  }
  return false;
}

/// The inputs' dimensions that a size is made of, and those that must equal one of them.
sym::SymbolSet dimensionsBehind(const sym::Expr &size, func::FuncOp function) {
  sym::SymbolSet used = size.symbols(), found;
  addSources(used, Sizes::of(function).definitions);
  sym::Analyzer facts = analyzerFor(function);
  sym::SymbolSet all;
  for (Value input : function.getArguments())
    all.merge(typeOf(input).getNumElements().symbols());
  for (const std::string &name : all)
    if (llvm::any_of(used, [&](const std::string &other) {
          return facts.canProveEqual(sym::Expr::symbol(name), sym::Expr::symbol(other));
        }))
      found.insert(name);
  return found;
}

/// Gives symbols their values throughout a function.
class Fixer {
public:
  explicit Fixer(sym::Substitution values) : values(std::move(values)) {}
  explicit Fixer(const sym::SymbolSet &ones) {
    for (const std::string &name : ones)
      values.emplace(name, 1);
  }

  /// False if a requirement rules those values out.
  bool run(func::FuncOp function) {
    Sizes sizes = Sizes::of(function);
    std::erase_if(sizes.definitions, [&](Definition &definition) {
      definition.value = definition.value.substitute(values);
      return definition.value.operands().empty() &&
             values.emplace(definition.symbol, definition.value).second;
    });
    for (Requirement &requirement : sizes.requirements)
      if (requirement.condition = requirement.condition.substitute(values);
          requirement.condition.isFalse())
        return false;
    std::erase_if(sizes.requirements, [](auto &each) { return each.condition.isTrue(); });
    std::erase_if(sizes.typical, [&](auto &entry) { return values.contains(entry.first); });
    sizes.store(function);

    llvm::for_each(function.getArguments(), [&](Value input) { fix(input); });
    for (Operation &op : function.front()) {
      llvm::for_each(op.getResults(), [&](Value result) { fix(result); });
      for (NamedAttribute named : op.getAttrDictionary())
        op.setAttr(named.getName(), fixed(named.getValue()));
    }
    function.setType(FunctionType::get(function.getContext(), function.front().getArgumentTypes(),
                                       function.front().getTerminator()->getOperandTypes()));
    return true;
  }

private:
  Shape fixed(ArrayRef<sym::Expr> sizes) const {
    return llvm::map_to_vector<4>(sizes,
                                  [&](const sym::Expr &size) { return size.substitute(values); });
  }

  Attribute fixed(Attribute attribute) const {
    MLIRContext *context = attribute.getContext();
    if (auto expr = dyn_cast<ExprAttr>(attribute))
      return ExprAttr::get(context, expr.getValue().substitute(values));
    if (auto exprs = dyn_cast<ExprsAttr>(attribute))
      return ExprsAttr::get(context, fixed(exprs.getValue()));
    if (auto cond = dyn_cast<CondAttr>(attribute))
      return CondAttr::get(context, cond.getValue().substitute(values));
    return attribute;
  }

  void fix(Value value) const {
    graph::TensorType type = typeOf(value);
    value.setType(graph::TensorType::get(fixed(type.getShape()), type.getElementType()));
  }

  sym::Substitution values;
};

/// In it the `ones` are 1. The `users` are typically a server's, or else from 2 to `kMaxGemvRows`.
std::optional<Variant> makeVariant(ModuleOp graph, const sym::SymbolSet &ones,
                                   const sym::SymbolSet &users, bool areFew) {
  Variant variant = {graph.clone()};
  func::FuncOp function = functionIn(*variant.graph);
  Sizes sizes = Sizes::of(function);
  sym::Analyzer facts = analyzerFor(function);
  std::set<std::string> named;
  for (const std::string &name : users) {
    sym::Expr count = sym::Expr::symbol(name);
    sym::Range range = facts.range(count);
    sizes.typical[name] =
        std::max(std::min(areFew ? kMaxGemvRows : kTypicalUsers, range.max.value_or(INT64_MAX)),
                 range.min.value_or(0));
    if (!areFew)
      continue;
    if (facts.canProve(count <= kMaxGemvRows) || facts.canProve(count > kMaxGemvRows))
      return std::nullopt;
    std::string bound = fmt::format("{}<={}", StringRef(name).split('@').first.str(), kMaxGemvRows);
    sizes.requirements.push_back({count >= 2 && count <= kMaxGemvRows, "this step needs " + bound});
    named.insert(bound);
  }
  sizes.store(function);
  if (!Fixer(ones).run(function))
    return std::nullopt;

  // An op may be valid only by facts about a symbol that is gone. The general program then serves.
  ScopedDiagnosticHandler quiet(graph.getContext(), [](mlir::Diagnostic &) { return success(); });
  PassManager passes(graph.getContext());
  buildVariantPipeline(passes.nest<func::FuncOp>());
  if (failed(verify(*variant.graph)) || failed(passes.run(*variant.graph)))
    return std::nullopt;
  for (StringRef name : ones)
    named.insert(name.split('@').first.str() + "=1");
  variant.sizes = fmt::to_string(fmt::join(named, ", "));
  return variant;
}

} // namespace

bool fixSymbols(func::FuncOp function, const sym::Substitution &values) {
  return Fixer(values).run(function);
}

std::vector<Variant> stepVariantsOf(ModuleOp graph) {
  func::FuncOp function = functionIn(graph);
  Sizes sizes = Sizes::of(function);
  auto all = function.getOps<AttentionOp>();
  auto found = llvm::find_if(all, [&](AttentionOp op) {
    return !sizes.aliases.empty() && holdsState(op.getKey(), sizes.aliases);
  });
  // A plugin's sizes are its own.
  if (found == all.end() || !function.getOps<plugin::CallOp>().empty())
    return {};
  graph::TensorType query = typeOf((*found).getQuery());
  sym::SymbolSet positions = dimensionsBehind(query.getDim(2), function),
                 users = dimensionsBehind(query.getDim(0), function), both = positions;
  both.insert(users.begin(), users.end());
  // The user knows better what is typical.
  bool isTold = llvm::any_of(users, [&](auto &name) { return sizes.typical.contains(name); });

  std::vector<Variant> variants;
  auto add = [&](const sym::SymbolSet &ones, const sym::SymbolSet &counted, bool areFew = false) {
    if (std::optional<Variant> variant = makeVariant(graph, ones, counted, areFew))
      variants.push_back(std::move(*variant));
  };
  if (!users.empty())
    add(both, {});
  if (!users.empty() && !isTold && isNarrowFloat(query.getElementType()))
    add(positions, users, /*areFew=*/true);
  if (!positions.empty() || (!users.empty() && !isTold))
    add(positions, isTold ? sym::SymbolSet() : users);
  return variants;
}

} // namespace onnxc
