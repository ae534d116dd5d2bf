#include "schedules/lowering/Evaluator.h"

using namespace mlir;

namespace onnxc::schedules {

Evaluator::Evaluator(KernelBuilder &builder)
    : builder(&builder), valid(builder.kernel.axes().size()) {}

void Evaluator::bind(unsigned axis, const sym::Expr &position, const sym::Cond &isValid) {
  const kernel::Axes &axes = builder->kernel.axes();
  unbind(AxisSet::of(axis));
  boundAxes |= AxisSet::of(axis);
  positions.insert_or_assign(axes.symbol(axis).name(), builder->indices.simplify(position));
  valid[axis] = builder->indices.simplify(isValid);
}

void Evaluator::unbind(AxisSet axes) {
  boundAxes = boundAxes - axes;
  for (auto tile = tiles.begin(); tile != tiles.end(); ++tile)
    if (builder->kernel.axes().of(tile->first).intersects(axes))
      tiles.erase(tile);
}

void Evaluator::bindFused(AxisSet fused, const sym::Expr &position, const sym::Cond &isValid) {
  const kernel::Axes &axes = builder->kernel.axes();
  SmallVector<unsigned> members = fused.members();
  auto extents = llvm::map_to_vector(members, [&](unsigned axis) { return axes.extent(axis); });
  for (auto [axis, part] : llvm::zip_equal(members, delinearize(position, extents))) {
    bool isInRange = axis != members.front() && builder->indices.canProve(axes.extent(axis) > 0);
    bind(axis, part, isInRange ? sym::Cond() : isValid);
  }
}

Dims Evaluator::dimsOf(AxisSet axes) const {
  sym::SymbolSet symbols = validity(axes).symbols();
  for (unsigned axis : axes.members())
    symbols.merge(positions.at(builder->kernel.axes().symbol(axis).name()).symbols());
  return builder->dimsIn(symbols);
}

sym::Cond Evaluator::validity(AxisSet axes) const {
  assert(boundAxes.contains(axes) && "an axis has no position");
  sym::Cond all;
  for (unsigned axis : axes.members())
    all = all && valid[axis];
  return all;
}

void Evaluator::set(Value value, Tile tile) { tiles[value] = std::move(tile); }

const Tile &Evaluator::tileOf(Value value) const { return tiles.at(value); }

void Evaluator::evaluateAll(ValueRange values) {
  SmallVector<Operation *> provided;
  auto isKnown = [&](Operation *op) {
    if (has(op->getResult(0)))
      return true;
    if (!provider || !provider->provides(op))
      return false;
    provided.push_back(op);
    return true;
  };
  // What is provided comes first, and may make or forget values on its way.
  SmallVector<Operation *> ops = Kernel::cone(values, isKnown);
  while (!provided.empty()) {
    llvm::sort(provided, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    for (Operation *op : std::exchange(provided, {}))
      if (!has(op->getResult(0)))
        provider->provide(op, *this);
    ops = Kernel::cone(values, isKnown);
  }
  std::ranges::stable_partition(
      ops, [](Operation *op) { return isa<kernel::LoadOp>(op) && op->getNumOperands() == 1; });
  for (Operation *op : ops)
    build(op);
  // Last, since no load may be moved above a store.
  for (Operation *op : ops)
    if (auto check = dyn_cast<kernel::CheckOp>(op))
      report(check);
}

Tile Evaluator::evaluate(Value value) {
  evaluateAll(value);
  return tileOf(value);
}

void Evaluator::build(Operation *op) {
  Scalars &scalars = builder->scalars;
  Indices &indices = builder->indices;
  Tile tile;
  TypeSwitch<Operation *>(op)
      .Case([&](kernel::ConstantOp constant) {
        tile.values = {scalars.constant(constant.getValue())};
      })
      .Case([&](kernel::ApplyOp apply) { tile = buildApply(apply); })
      .Case([&](kernel::LoadOp load) { tile = buildLoad(load); })
      .Case([&](kernel::SubscriptOp subscript) { tile = tileOf(subscript.getInput()); })
      .Case([&](kernel::CheckOp check) { tile = tileOf(check.getHolds()); })
      .Case([&](kernel::IndexOp index) {
        for (const Element &at : spread({index.getExpr()}, {}, index.getSubscripts(), tile.dims)) {
          std::optional<int64_t> constant = at.offset.constant();
          tile.values.push_back(
              constant ? scalars.integer(index.getType(), *constant)
                       : scalars.cast(indices.value(indices.simplify(at.offset)), index.getType()));
        }
      })
      .Case([&](kernel::TestOp test) {
        for (const Element &at : spread({0, test.getCond()}, {}, test.getSubscripts(), tile.dims))
          tile.values.push_back(indices.test(indices.simplify(at.mask)));
      })
      .Default([](Operation *) { llvm_unreachable("nothing provides this reduction"); });
  set(op->getResult(0), std::move(tile));
}

Tile Evaluator::buildApply(kernel::ApplyOp apply) {
  Tile tile;
  for (Value input : apply.getInputs())
    tile.dims = unite(tile.dims, tileOf(input).dims);
  for (const Point &point : pointsOf(tile.dims)) {
    auto inputs = llvm::map_to_vector(apply.getInputs(),
                                      [&](Value input) { return tileOf(input).at(point); });
    tile.values.push_back(builder->scalars.apply(apply.getFn(), inputs, apply.getType()));
  }
  return tile;
}

Tile Evaluator::buildLoad(kernel::LoadOp load) {
  const kernel::Axes &axes = builder->kernel.axes();
  AxisSet used = axes.of(load.getResult());
  sym::Cond guard = validity(used);
  // The load may have left a loop that has no rounds, over a buffer that is then empty.
  bool mayHaveLeft = llvm::any_of((axes.inner() - used).members(), [&](unsigned axis) {
    return !builder->indices.canProve(axes.extent(axis) > 0);
  });
  if (mayHaveLeft)
    guard = guard && load.getBuffer().getType().getNumElements() > 0;

  Tile tile;
  std::vector<Element> elements =
      spread({load.getOffset(), load.getMask()}, guard, load.getSubscripts(), tile.dims);
  tile.values = builder->load(builder->bufferFor(load.getBuffer()), elements);
  return tile;
}

void Evaluator::report(kernel::CheckOp check) {
  Scalars &scalars = builder->scalars;
  const Tile &holds = tileOf(check.getHolds()), &value = tileOf(check.getValue());
  Dims dims = unite(holds.dims, value.dims);
  std::vector<Element> lanes = spread({0}, validity(axes().of(check.getResult())), {}, dims);
  for (auto [point, lane] : llvm::zip_equal(pointsOf(dims), lanes)) {
    Value fails = scalars.apply(ScalarFn::Not, holds.at(point));
    if (Value exists = indices().mask(indices().simplify(lane.mask)))
      fails = scalars.apply(ScalarFn::And, {fails, exists});
    builder->create<loop::ReportOp>(builder->bufferFor(check.getFault()), value.at(point),
                                    tileOf(check.getSize()).at(point), fails);
  }
}

void Evaluator::pin(kernel::SubscriptOp subscript) {
  positions[subscript.getSymbol().name()] =
      indices().name(evaluate(subscript).values.front(), subscript.getExtent());
}

Element Evaluator::locate(kernel::LoadOp load) {
  Dims none;
  evaluateAll(load.getSubscripts());
  return spread({load.getOffset(), load.getMask()}, validity(axes().of(load.getResult())),
                load.getSubscripts(), none)[0];
}

std::vector<Element> Evaluator::spread(const Element &element, const sym::Cond &guard,
                                       ValueRange subscripts, Dims &dims) {
  Indices &indices = builder->indices;
  sym::Expr offset = indices.simplify(element.offset.substitute(positions));
  sym::Cond mask = indices.simplify(element.mask.substitute(positions) && guard);
  dims = unite(dims, unite(builder->dimsIn(offset.symbols()), builder->dimsIn(mask.symbols())));
  for (Value subscript : subscripts)
    dims = unite(dims, tileOf(subscript).dims);

  std::vector<Element> elements;
  for (const Point &point : pointsOf(dims)) {
    sym::Substitution here = point.along(dims);
    for (Value subscript : subscripts) {
      auto definition = subscript.getDefiningOp<kernel::SubscriptOp>();
      Value value = tileOf(subscript).at(point);
      auto [name, isNew] = subscriptNames.try_emplace({subscript, value});
      if (isNew)
        name->second = indices.name(value, definition.getExtent());
      here.emplace(definition.getSymbol().name(), name->second);
    }
    elements.push_back({offset.substitute(here), mask.substitute(here)});
  }
  return elements;
}

void Evaluator::store(kernel::StoreOp store, const sym::Cond &guard) {
  const kernel::Axes &axes = builder->kernel.axes();
  Tile tile = evaluate(store.getValue());
  evaluateAll(store.getSubscripts());
  AxisSet walked = axes.parallel() | axes.loopedBy(store);
  std::optional<Combiner> combiner = store.getCombiner();
  // Each point counts in a sum, even where neither its value nor its position differs.
  Dims dims = combiner ? unite(tile.dims, dimsOf(walked)) : tile.dims;
  std::vector<Element> elements = spread({store.getOffset(), store.getMask()},
                                         guard && validity(walked), store.getSubscripts(), dims);
  Value buffer = builder->bufferFor(store.getBuffer());
  if (combiner)
    builder->combine(*combiner, buffer, elements, tile.over(dims));
  else
    builder->store(buffer, elements, tile.over(dims));
}

} // namespace onnxc::schedules
