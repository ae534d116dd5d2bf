#include "schedules/lowering/Scope.h"

#include "schedules/lowering/Reductions.h"
#include "schedules/lowering/Staging.h"

using namespace mlir;

namespace onnxc::schedules {

using Kind = LoopInfo::Kind;

Scope::Scope(KernelBuilder &builder)
    : builder(builder), schedule(builder.schedule), values(builder),
      positions(schedule.numLoops()) {
  values.setProvider(this);
  AxisSet settled = schedule.axes().parallel() | schedule.axes().inner();
  for (Loop leaf : schedule.leaves()) {
    const LoopInfo &info = schedule[leaf];
    std::optional<sym::Expr> &position = positions[static_cast<unsigned>(leaf)];
    if (info.isInRegisters())
      position = builder.addDim(info.width).symbol;
    else if (info.kind == Kind::Bound)
      position = builder.id(info.unit);
    else if (isSerial(leaf))
      settled = settled - info.axes;
    else
      position = 0;
  }
  bind(settled);
}

Scope::Scope(const Scope &outer)
    : builder(outer.builder), schedule(outer.schedule), values(outer.values),
      positions(outer.positions), staged(outer.staged) {
  values.setProvider(this);
}

bool Scope::isSerial(Loop leaf) const {
  auto isFilledThere = [&](const Placement &placement) { return placement.at == leaf; };
  return schedule[leaf].kind == Kind::Serial &&
         (!schedule.extent(leaf).is(1) || llvm::any_of(schedule.placements(), isFilledThere));
}

Loops Scope::serialLoopsOf(AxisSet axes) const {
  return llvm::filter_to_vector(schedule.leaves(), [&](Loop leaf) {
    return isSerial(leaf) && schedule[leaf].axes.intersects(axes);
  });
}

sym::Cond Scope::validity(Loop loop) const {
  sym::Substitution firstLanes;
  for (Loop leaf : schedule.leavesOf(loop))
    if (schedule[leaf].kind == Kind::Vector)
      firstLanes.emplace(position(leaf).name(), 0);
  return validityOf(schedule, loop, positions, builder.indices.facts()).substitute(firstLanes);
}

sym::Cond Scope::validity(AxisSet axes) const {
  sym::Cond all;
  for (Loop loop : Schedule::loopsOf(axes))
    all = all && validity(loop);
  return builder.indices.simplify(all);
}

sym::Cond Scope::parallelValidity() const {
  sym::Cond all;
  for (Loop loop : schedule.parallelRoots())
    all = all && validity(loop);
  return builder.indices.simplify(all);
}

void Scope::bind(AxisSet axes) {
  for (unsigned axis : axes.members())
    values.bind(axis, positionOf(schedule, Loop(axis), positions), validity(Loop(axis)));
}

Dims Scope::dimsAlong(AxisSet axes) const {
  sym::SymbolSet symbols;
  for (Loop leaf : schedule.leaves())
    if (schedule[leaf].isInRegisters() && schedule[leaf].axes.intersects(axes))
      symbols.insert(position(leaf).name());
  return builder.dimsIn(symbols);
}

SmallVector<LaunchUnit> Scope::unitsAlong(AxisSet axes) const {
  SmallVector<LaunchUnit> units;
  for (Loop leaf : schedule.leaves())
    if (schedule[leaf].isOnThreads() && schedule[leaf].axes.intersects(axes))
      units.push_back(schedule[leaf].unit);
  return units;
}

bool Scope::isPlaced(Operation *op, Placement::Kind kind) const {
  const Placement *placement = schedule.placementOf(op->getResult(0));
  return placement && placement->kind == kind;
}

bool Scope::provides(Operation *op) const {
  return kernel::isReduction(op) || isPlaced(op, Placement::Kind::Shared);
}

void Scope::provide(Operation *op, Evaluator &) {
  if (kernel::isReduction(op))
    return lowerReduction(*this, op);
  const Placement &placement = *schedule.placementOf(op->getResult(0));
  if (!staged.contains(placement.value))
    stage(placement);
  values.set(placement.value, readStage(builder, placement, staged.at(placement.value), positions));
}

void Scope::stage(const Placement &placement) {
  // Every thread must have read the last round's values.
  if (builder.isInLoop())
    builder.barrier();
  staged[placement.value] = fillStages(builder, placement, positions, values).front();
}

void Scope::hoist(ValueRange roots, AxisSet varying) {
  SmallVector<Value> invariant;
  llvm::SetVector<const Placement *> shared;
  Kernel::cone(roots, [&](Operation *op) {
    Value value = op->getResult(0);
    if (values.has(value) || isPlaced(op, Placement::Kind::Inline))
      return true;
    if ((values.bound() - varying).contains(schedule.axes().of(op)))
      invariant.push_back(value);
    else if (isPlaced(op, Placement::Kind::Shared))
      shared.insert(schedule.placementOf(value));
    else
      return false;
    return true;
  });
  for (const Placement *placement : shared)
    llvm::append_range(invariant, Kernel::reductionsBehind(placement->value));
  values.evaluateAll(invariant);
  for (const Placement *placement : shared)
    if (!placement->at && !staged.contains(placement->value))
      stage(*placement);
}

Scope::Values Scope::nest(ArrayRef<Loop> loops, ValueRange roots, ValueRange initial, Body body) {
  if (loops.empty())
    return body(*this, initial);
  Loop loop = loops.front();
  SmallVector<Operation *> needed =
      Kernel::cone(roots, [&](Operation *op) { return values.has(op->getResult(0)); });
  auto filled = llvm::filter_to_vector(schedule.placements(), [&](const Placement &placement) {
    return placement.at == loop && llvm::is_contained(needed, placement.value.getDefiningOp());
  });
  return builder.repeat(schedule.extent(loop), initial, [&](sym::Expr round, ValueRange carried) {
    Scope inner(*this);
    inner.positions[static_cast<unsigned>(loop)] = round;
    if (!filled.empty())
      for (auto [placement, memory] :
           llvm::zip_equal(filled, fillStages(builder, filled, inner.positions, inner.values)))
        inner.staged[placement.value] = memory;
    Values next = inner.nest(loops.drop_front(), roots, carried, body);
    if (!filled.empty())
      builder.barrier();
    return next;
  });
}

Scope::Values Scope::sweep(AxisSet axes, ValueRange roots, ValueRange initial, Body body) {
  Loops loops = serialLoopsOf(axes);
  AxisSet varying;
  for (Loop loop : loops)
    varying |= schedule[loop].axes;
  if (!loops.empty())
    hoist(roots, varying);
  // In a loop over the same axes, what depends on them is about to go stale.
  Scope outer(*this);
  outer.values.unbind(varying);
  Values results = (loops.empty() ? *this : outer)
                       .nest(loops, roots, initial, [&](Scope &scope, ValueRange carried) {
                         scope.bind(varying);
                         return body(scope, carried);
                       });
  forgetInlineValues();
  return results;
}

void Scope::sweepParallel(function_ref<void(Scope &)> body) {
  Loops loops = llvm::filter_to_vector(
      schedule.leaves(), [&](Loop leaf) { return isSerial(leaf) && schedule[leaf].isParallel; });
  nest(loops, {}, {}, [&](Scope &scope, ValueRange) {
    scope.bind(schedule.axes().parallel() - scope.values.bound());
    body(scope);
    return Values();
  });
}

void Scope::forgetInlineValues() {
  for (const Placement &placement : schedule.placements())
    if (placement.kind == Placement::Kind::Inline)
      for (Operation *op : Kernel::cone(placement.value, [&](Operation *op) {
             return provides(op) || isPlaced(op, Placement::Kind::Registers);
           }))
        values.forget(op->getResult(0));
}

} // namespace onnxc::schedules
