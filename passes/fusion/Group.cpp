#include "passes/fusion/Group.h"

#include "ir/library/LibraryOps.h"
#include "passes/layout/Marks.h"
#include "passes/layout/Strides.h"

using namespace mlir;

namespace onnxc::fusion {
using graph::typeOf;
using Kind = sym::Expr::Kind;

/// Past this, an index keeps its divisions.
static constexpr size_t kMaxAxes = 24;

static int depthOf(const sym::Expr &expr) {
  int depth = 0;
  for (const sym::Expr &operand : expr.operands())
    depth = std::max(depth, depthOf(operand) + 1);
  return depth;
}

bool Element::isTangled() const {
  // Each reshape or reflection may repeat the index several times, and each broadcast wraps it.
  constexpr int64_t kMaxWeight = 1000;
  constexpr int kMaxDepth = 12;
  int64_t weight = mask.weight();
  for (const sym::Expr &subscript : index)
    weight += subscript.weight();
  return weight > kMaxWeight || llvm::any_of(index, [](const sym::Expr &subscript) {
           return depthOf(subscript) > kMaxDepth;
         });
}

Group::Group(Value base, size_t position, const sym::Analyzer &facts, const Estimates &estimates)
    : position(position), base(base), facts(facts), estimates(estimates) {
  addRootAxes();
}

static std::optional<graph::ConvGeometry> geometryOf(Operation *op) {
  if (auto conv = dyn_cast_or_null<graph::ConvOp>(op))
    return graph::geometryOf(conv);
  if (auto conv = dyn_cast_or_null<library::Convolution>(op))
    return conv.getGeometry();
  return std::nullopt;
}

void Group::addRootAxes() {
  Exprs shape = typeOf(base).getShape();
  std::optional<graph::ConvGeometry> conv = geometryOf(base.getDefiningOp());
  baseIndex.resize(shape.size());
  auto patch = base.getDefiningOp()
                   ? base.getDefiningOp()->getAttrOfType<DenseI64ArrayAttr>(layout::kPatchAttr)
                   : nullptr;
  for (int64_t axis : layout::orderOf(base)) {
    // Before any index can split the axis in another way.
    if (patch && axis == patch[0]) {
      sym::Expr patches = addAxis(shape[axis] / patch[1], /*isRoot=*/true);
      baseIndex[axis] = patches * patch[1] + addAxis(patch[1], /*isRoot=*/true);
      continue;
    }
    if (!conv || !conv->transposed || axis < 2 || conv->dilations[axis - 2] != 1 ||
        conv->strides[axis - 2] == 1) {
      baseIndex[axis] = addAxis(shape[axis], /*isRoot=*/true);
      continue;
    }
    // The phases of one step read the same inputs through different taps, as channels do.
    int64_t stride = conv->strides[axis - 2];
    const sym::Expr &low = conv->low[axis - 2];
    sym::Expr skipped = low % stride;
    sym::Expr step = addAxis(facts.simplify(ceilDiv(shape[axis] + skipped, stride)), true);
    baseIndex[axis] = step * stride + addAxis(stride, true) - skipped;
    baseMask = baseMask && baseIndex[axis] >= 0 && baseIndex[axis] < shape[axis];
  }
  baseMask = simplify(baseMask);
}

Element &Group::add(Element element) {
  element.group = this;
  return elements.emplace_back(std::move(element));
}

bool Group::hasRoomFor(const Element &element) const {
  constexpr size_t kMaxElements = 600, kMaxParts = 64;
  auto concat = element.value.getDefiningOp<graph::ConcatOp>();
  return size() <= kMaxElements && !element.isTangled() &&
         (!concat || numParts + concat.getNumOperands() <= kMaxParts);
}

Element &Group::addRoot(Value value, Shape index) {
  return add({.value = value,
              .index = std::move(index),
              .mask = baseMask,
              .evaluations = static_cast<double>(estimates.elements(base))});
}

sym::Expr Group::addAxis(const sym::Expr &extent, bool isRoot) {
  if (extent.is(1))
    return 0;
  sym::Expr symbol = sym::Expr::symbol(fmt::format("$a{}", numSymbols++));
  allAxes.push_back({symbol, extent, isRoot, !isRoot});
  if (isRoot)
    analyzers.clear();
  return symbol;
}

sym::Expr Group::addInnerAxis(const sym::Expr &extent) { return addAxis(extent, false); }

sym::Expr Group::addSubscript(Element &position, const sym::Expr &extent) {
  std::string name = fmt::format("$s{}", subscripts.size());
  subscripts.emplace(name, Subscript{&position, extent});
  return sym::Expr::symbol(name);
}

sym::Expr Group::addRowSubscript(Element &offset, const sym::Expr &rows,
                                 const sym::Expr &rowLength) {
  sym::Expr row = addSubscript(offset, rows + 1);
  subscripts.at(row.name()).rowLength = rowLength;
  return row;
}

void Group::makeInner(const sym::SymbolSet &names) {
  for (Axis &axis : allAxes)
    axis.isInner |= names.contains(axis.symbol.name());
}

sym::SymbolSet Group::rootAxes() const {
  sym::SymbolSet names;
  for (const Axis &axis : allAxes)
    if (axis.isRoot)
      names.insert(axis.symbol.name());
  return names;
}

sym::SymbolSet Group::axesIn(Exprs index) {
  sym::SymbolSet names;
  for (const sym::Expr &subscript : index)
    names.merge(subscript.symbols());
  std::erase_if(names, [](const std::string &name) { return !name.starts_with('$'); });
  return names;
}

const Group::Axis *Group::find(std::string_view name) const {
  auto found = llvm::find_if(allAxes, [&](const Axis &axis) { return axis.symbol.name() == name; });
  return found == allAxes.end() ? nullptr : &*found;
}

sym::Expr Group::points(const sym::SymbolSet &names) const {
  sym::Expr count = 1;
  for (const std::string &name : names)
    if (const Axis *axis = find(name))
      count = count * axis->extent;
  return count;
}

/// An inner loop may be empty, so its extent is taken for positive only by what uses its axis.
const sym::Analyzer &Group::factsAbout(const sym::SymbolSet &symbols) {
  sym::SymbolSet inner = symbols;
  std::erase_if(inner, [&](const std::string &name) {
    const Axis *axis = find(name);
    return axis ? axis->isRoot : !subscripts.contains(name);
  });
  auto [entry, isNew] = analyzers.try_emplace(inner, facts);
  if (isNew) {
    for (const Axis &axis : allAxes)
      if (axis.isRoot || inner.contains(axis.symbol.name()))
        entry->second.assumeIndex(axis.symbol, axis.extent);
    for (const auto &[name, subscript] : subscripts)
      if (inner.contains(name))
        entry->second.assumeIndex(sym::Expr::symbol(name), max(subscript.extent, 1));
  }
  return entry->second;
}

sym::Expr Group::simplify(const sym::Expr &expr, const sym::Cond &where) {
  if (expr.constant() || (expr.kind() == Kind::Symbol && where.isTrue()))
    return expr;
  const sym::Analyzer &known = factsAbout(expr.symbols());
  return where.isTrue() ? known.simplify(expr) : known.assuming(where).simplify(expr);
}

sym::Cond Group::simplify(const sym::Cond &cond, const sym::Cond &where) {
  if (cond.isTrue() || cond.isFalse())
    return cond;
  const sym::Analyzer &known = factsAbout(cond.symbols());
  return where.isTrue() ? known.simplify(cond) : known.assuming(where).simplify(cond);
}

void Group::simplify(Element &element) {
  while (!element.isSimplified) {
    element.isSimplified = true;
    element.mask = simplify(element.mask);
    if (element.mask.isFalse())
      return;
    for (sym::Expr &subscript : element.index)
      subscript = simplify(subscript, element.mask);
    for (sym::Expr &subscript : element.beforeBroadcast)
      subscript = simplify(subscript, element.mask);
    // A split rewrites the index.
    for (const sym::Expr &subscript : Shape(element.index))
      if (splitDividedAxis(subscript))
        break;
  }
}

bool Group::splitDividedAxis(const sym::Expr &expr) {
  if (expr.kind() == Kind::FloorDiv || expr.kind() == Kind::Mod) {
    const sym::Expr &dividend = expr.operands()[0], &divisor = expr.operands()[1];
    const Axis *axis = dividend.kind() == Kind::Symbol ? find(dividend.name()) : nullptr;
    if (axis && axesIn(divisor).empty() && allAxes.size() < kMaxAxes) {
      sym::Expr outer = facts.assuming(divisor >= 1).simplify(axis->extent / divisor);
      if (!outer.is(1) && facts.canProve(divisor >= 0) && facts.canProve(outer >= 0) &&
          facts.canProveEqual(outer * divisor, axis->extent)) {
        split(axis - allAxes.data(), outer, sym::Expr(divisor));
        return true;
      }
    }
  }
  return llvm::any_of(expr.operands(), [&](const sym::Expr &e) { return splitDividedAxis(e); });
}

void Group::split(size_t position, const sym::Expr &outerExtent, const sym::Expr &innerExtent) {
  Axis whole = allAxes[position], outer = whole, inner = whole;
  outer.symbol = sym::Expr::symbol(fmt::format("$a{}", numSymbols++));
  inner.symbol = sym::Expr::symbol(fmt::format("$a{}", numSymbols++));
  outer.extent = outerExtent;
  inner.extent = innerExtent;
  allAxes[position] = inner;
  allAxes.insert(allAxes.begin() + static_cast<ptrdiff_t>(position), outer);
  analyzers.clear();

  sym::Substitution parts = {{whole.symbol.name(), outer.symbol * innerExtent + inner.symbol}};
  auto substitute = [&](auto &formulas) {
    for (auto &formula : formulas)
      formula = formula.substitute(parts);
  };
  auto replaceIn = [&](Shape &loops) {
    if (auto *found = llvm::find(loops, whole.symbol); found != loops.end()) {
      *found = inner.symbol;
      loops.insert(found, outer.symbol);
    }
  };
  for (Element &element : elements) {
    substitute(element.index);
    substitute(element.beforeBroadcast);
    substitute(element.conditions);
    element.mask = element.mask.substitute(parts);
    element.isSimplified = false;
    replaceIn(element.loops);
    replaceIn(element.scoreLoops);
  }
  substitute(baseIndex);
  baseMask = baseMask.substitute(parts);
  for (Store &store : stores)
    store.once = store.once.substitute(parts);
  if (sumLoopsAndIndex) {
    replaceIn(sumLoopsAndIndex->first);
    substitute(sumLoopsAndIndex->second);
  }
  if (rowAxes && rowAxes->erase(whole.symbol.name()))
    rowAxes->insert({outer.symbol.name(), inner.symbol.name()});
}

/// It does if the axes are the digits of the row-major position.
bool Group::coversOnce(Exprs index, Exprs shape) const {
  sym::Expr rest = rowMajorPosition(index, shape), weight = 1;
  for (sym::SymbolSet open = axesIn(index); !open.empty();) {
    auto next = llvm::find_if(open, [&](const std::string &name) {
      return find(name) && !(rest - weight * sym::Expr::symbol(name)).uses(name);
    });
    if (next == open.end())
      return false;
    rest = rest - weight * sym::Expr::symbol(*next);
    weight = weight * find(*next)->extent;
    open.erase(next);
  }
  return rest.is(0) && facts.canProveEqual(weight, sym::product(shape));
}

sym::Cond Group::onceFor(Exprs index) const {
  sym::Cond once;
  sym::SymbolSet used = axesIn(index);
  for (const Axis &axis : allAxes)
    if (axis.isRoot && !used.contains(axis.symbol.name()))
      once = once && sym::eq(axis.symbol, 0);
  return once;
}

bool Group::runsWherever(const sym::SymbolSet &axes) const {
  return llvm::all_of(allAxes, [&](const Axis &axis) {
    return !axis.isRoot || axes.contains(axis.symbol.name()) || facts.canProve(axis.extent >= 1);
  });
}

} // namespace onnxc::fusion
