#include "passes/fusion/CacheUpdates.h"

#include "passes/graph/Caches.h"
#include "passes/layout/InPlaceScatters.h"

using namespace mlir;

namespace onnxc::fusion {
using namespace graph;

static const Element &attentionOf(const Group &group) {
  return *llvm::find_if(group.allElements(), [&](const Element &element) {
    return element.value.getDefiningOp() == group.anchor &&
           element.source == Element::Source::Computed;
  });
}

static const Element *behindViews(const Element *element) {
  while (element->source == Element::Source::Same)
    element = element->operands.front();
  return element;
}

/// The update that may land on the element, with its last axis at `feature`.
static Shape updateFor(ScatterOp op, const Element &element, const sym::Expr &feature) {
  Shape index = element.index;
  for (int64_t axis : op->getAttrOfType<DenseI64ArrayAttr>(kRowUpdatesAttr).asArrayRef())
    index[axis] = 0;
  index.back() = feature;
  return index;
}

/// Stores loop over the keys' features, as the values' are parallel axes.
static const sym::Expr &featureOf(const Group &group) {
  return attentionOf(group).operands[1]->index.back();
}

bool canUpdateInAttention(ScatterOp op, const Element &element, const Estimates &estimates) {
  const Group &group = *element.group;
  auto indexed = op->getAttrOfType<DenseI64ArrayAttr>(kRowUpdatesAttr);
  // Without tensor cores each key would pay for the arithmetic of the new one.
  if (!indexed || !op->hasAttr(layout::kUpdatesInputAttr) || !isa<BlockArgument>(op.getInput()) ||
      !isa_and_nonnull<AttentionOp>(group.anchor) || !estimates.hasFewRows(group.anchor) ||
      !isNarrowFloat(op.getType().getElementType()))
    return false;
  const Element &attention = attentionOf(group);
  if (behindViews(attention.operands[1]) != &element &&
      behindViews(attention.operands[2]) != &element)
    return false;

  Shape oneRow(op.getType().getShape());
  for (int64_t axis : indexed.asArrayRef())
    oneRow[axis] = 1;
  Shape index = updateFor(op, element, featureOf(group));
  return oneRow.back().constant() > 1 && typeOf(op.getUpdates()).getShape() == Exprs(oneRow) &&
         group.coversOnce(index, oneRow) && group.runsWherever(Group::axesIn(index));
}

void updateInAttention(Element &element, function_ref<void(Element &)> need) {
  Group &group = *element.group;
  auto op = element.value.getDefiningOp<ScatterOp>();
  Exprs shape = op.getType().getShape();
  auto make = [&](Value value, Shape index, const sym::Cond &mask, double evaluations) {
    Element &made = group.add({.value = value,
                               .index = std::move(index),
                               .mask = mask,
                               .evaluations = evaluations,
                               .isFactor = true});
    need(made);
    return &made;
  };
  auto once = static_cast<double>(*shape.back().constant());
  sym::Expr row = group.addRowSubscript(*make(op.getOffsets(), updateFor(op, element, 0), {}, 1),
                                        sym::product(shape.drop_back()), shape.back());
  sym::Cond isNew = eq(rowMajorPosition(Exprs(element.index).drop_back(), shape.drop_back()), row);

  element.source = Element::Source::Computed;
  element.conditions = {isNew};
  element.operands = {
      make(op.getUpdates(), updateFor(op, element, element.index.back()), {}, once),
      make(op.getInput(), element.index, element.mask && !isNew, element.evaluations)};
  Element *stored = make(op.getUpdates(), updateFor(op, element, featureOf(group)), {}, once);
  group.ops.insert(op);
  group.stores.push_back(
      {.element = stored, .target = op, .once = group.onceFor(stored->index), .row = row});
}

} // namespace onnxc::fusion
