#include "passes/fusion/Normalize.h"

#include "ir/kernel/Axes.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace onnxc::fusion {
using graph::CondAttr;
using graph::ExprAttr;
using graph::ExprsAttr;
using graph::Shape;
using Exprs = ArrayRef<sym::Expr>;

/// An axis that becomes 0 leaves the lists of axes.
static Attribute substitute(Attribute attribute, const sym::Substitution &values) {
  MLIRContext *context = attribute.getContext();
  if (auto expr = dyn_cast<ExprAttr>(attribute))
    return ExprAttr::get(context, expr.getValue().substitute(values));
  if (auto cond = dyn_cast<CondAttr>(attribute))
    return CondAttr::get(context, cond.getValue().substitute(values));
  auto axes = dyn_cast<ExprsAttr>(attribute);
  if (!axes)
    return attribute;
  Shape kept;
  for (const sym::Expr &axis : axes.getValue())
    if (sym::Expr renamed = axis.substitute(values); !renamed.is(0))
      kept.push_back(renamed);
  return ExprsAttr::get(context, kept);
}

void substitute(Operation *op, const sym::Substitution &values) {
  for (NamedAttribute named : op->getAttrDictionary())
    op->setAttr(named.getName(), substitute(named.getValue(), values));
}

static void substitute(kernel::DefOp def, const sym::Substitution &values) {
  for (Operation &op : *def.getBody())
    substitute(&op, values);
  def.setParallelAttr(cast<ExprsAttr>(substitute(def.getParallelAttr(), values)));
  def.setInnerAttr(cast<ExprsAttr>(substitute(def.getInnerAttr(), values)));
}

/// Whether everything depends on the two axes only through `outer * innerExtent + inner`.
static bool areUsedAsOne(kernel::DefOp def, const sym::Expr &outer, const sym::Expr &inner,
                         const sym::Expr &innerExtent) {
  sym::Substitution merged = {{outer.name(), 0}, {inner.name(), outer * innerExtent + inner}};
  for (Operation &op : *def.getBody()) {
    for (NamedAttribute named : op.getAttrDictionary()) {
      auto axes = dyn_cast<ExprsAttr>(named.getValue());
      if (axes ? llvm::is_contained(axes.getValue(), outer) !=
                     llvm::is_contained(axes.getValue(), inner)
               : substitute(named.getValue(), merged) != named.getValue())
        return false;
    }
  }
  return true;
}

/// Returns the extents of the axes that are left.
static Shape mergeAxes(kernel::DefOp def, Exprs symbols, Exprs extents) {
  Shape left;
  for (size_t axis = 0; axis < symbols.size(); ++axis) {
    left.push_back(extents[axis]);
    if (axis == 0 || !areUsedAsOne(def, symbols[axis - 1], symbols[axis], extents[axis]))
      continue;
    substitute(def, {{symbols[axis - 1].name(), 0}});
    left.pop_back();
    left.back() = left.back() * extents[axis];
  }
  return left;
}

static void renameAxes(kernel::DefOp def) {
  sym::Substitution names;
  auto rename = [&](char letter, Exprs symbols) {
    for (auto [position, symbol] : llvm::enumerate(symbols))
      names[symbol.name()] = sym::Expr::symbol(fmt::format("${}{}", letter, position));
  };
  rename('i', def.getParallel());
  rename('k', def.getInner());
  rename('s', llvm::map_to_vector(def.getOps<kernel::SubscriptOp>(),
                                  [](kernel::SubscriptOp op) { return op.getSymbol(); }));
  substitute(def, names);
}

static sym::SymbolSet sizesIn(kernel::DefOp def) {
  sym::SymbolSet names;
  for (const sym::Expr &extent :
       llvm::concat<const sym::Expr>(def.getParallelExtents(), def.getInnerExtents()))
    names.merge(extent.symbols());
  for (Value buffer : def.getBody()->getArguments())
    names.merge(kernel::bufferTypeOf(buffer).getNumElements().symbols());
  def.getBody()->walk([&](Operation *op) {
    for (NamedAttribute named : op->getAttrDictionary()) {
      if (auto expr = dyn_cast<ExprAttr>(named.getValue()))
        names.merge(expr.getValue().symbols());
      else if (auto cond = dyn_cast<CondAttr>(named.getValue()))
        names.merge(cond.getValue().symbols());
    }
    for (Type type : op->getOperandTypes())
      if (auto tensor = dyn_cast<graph::TensorType>(type))
        for (const sym::Expr &size : tensor.getShape())
          names.merge(size.symbols());
  });
  std::erase_if(names, [](const std::string &name) { return name.starts_with('$'); });
  return names;
}

static void declareSizes(kernel::DefOp def, const KnownSizes &known) {
  sym::SymbolSet names = sizesIn(def);
  Shape sizes;
  SmallVector<int64_t> typical;
  sym::Cond facts;
  for (const std::string &name : names) {
    const sym::Expr &size = sizes.emplace_back(sym::Expr::symbol(name));
    typical.push_back(known.typical.at(name));
    sym::Range range = known.facts.range(size);
    if (range.min && *range.min > 0)
      facts = facts && size >= *range.min;
    if (range.max)
      facts = facts && size <= *range.max;
  }
  for (const graph::Requirement &requirement : known.requirements)
    if (std::ranges::includes(names, requirement.condition.symbols()))
      facts = facts && requirement.condition;
  def.setSizes(sizes);
  def.setTypical(typical);
  def.setFacts(facts);
}

void normalize(kernel::DefOp def, const KnownSizes &known) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*def.getBody())))
    if (isOpTriviallyDead(&op))
      op.erase();
  IRRewriter rewriter(def.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, def);

  def.setParallelExtents(mergeAxes(def, def.getParallel(), def.getParallelExtents()));
  def.setInnerExtents(mergeAxes(def, def.getInner(), def.getInnerExtents()));
  renameAxes(def);
  declareSizes(def, known);
}

} // namespace onnxc::fusion
