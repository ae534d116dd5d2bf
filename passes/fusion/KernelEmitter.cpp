#include "passes/fusion/KernelEmitter.h"

#include "ir/kernel/Axes.h"
#include "ir/routine/RoutineOps.h"

using namespace mlir;

namespace onnxc::fusion {
namespace {
using graph::typeOf;
using Source = Element::Source;

class Emitter {
public:
  Emitter(Group &group, Placements &placements, const DenseSet<Value> &toRound,
          const FusionOptions &options)
      : group(group), placements(placements), toRound(toRound), options(options),
        b(group.base.getContext()), location(b.getUnknownLoc()) {}

  EmittedKernel run() {
    Shape none;
    result.def = b.create<kernel::DefOp>(location, "kernel", none, none, none, none, none,
                                         ArrayRef<int64_t>(), sym::Cond(), options.approximate);
    b.setInsertionPointToEnd(body = &result.def->getBodyRegion().emplaceBlock());
    for (const Group::Store &store : group.stores) {
      if (routine::isRoutine(group.anchor))
        emitRoutine(store);
      else
        store.offset ? emitScatter(store) : emitStore(store);
    }
    declareAxes();
    return std::move(result);
  }

private:
  void declareAxes() {
    Shape symbols[2], extents[2];
    for (const Group::Axis &axis : group.axes()) {
      if (axis.isInner && !looped.contains(axis.symbol.name()))
        continue;
      symbols[axis.isInner].push_back(axis.symbol);
      extents[axis.isInner].push_back(axis.extent);
    }
    result.def->setParallel(symbols[0]);
    result.def->setParallelExtents(extents[0]);
    result.def->setInner(symbols[1]);
    result.def->setInnerExtents(extents[1]);
  }

  Exprs loopOver(Exprs axes) {
    looped.merge(Group::axesIn(axes));
    return axes;
  }

  Value argumentFor(Value buffer, bool isWritten) {
    SmallVector<Value> &known = isWritten ? result.writes : result.reads;
    size_t place = llvm::find(known, buffer) - known.begin();
    size_t position = place + (isWritten ? result.reads.size() : 0);
    if (place < known.size())
      return body->getArgument(position);
    known.push_back(buffer);
    kernel::BufferType type = kernel::bufferTypeOf(buffer);
    Access access =
        isWritten || type.getAccess() != Access::Write ? type.getAccess() : Access::Read;
    return body->insertArgument(position,
                                kernel::BufferType::get(b.getContext(), access,
                                                        type.getElementType(),
                                                        type.getNumElements()),
                                location);
  }

  void emitStore(const Group::Store &store) {
    const Element &element = *store.element;
    Placement place = placements.of(store.target);
    Value value = emit(element);
    if (auto rounded = value.getDefiningOp<kernel::ApplyOp>();
        rounded && rounded.getFn() == roundingTo(typeOf(store.target).getElementType()))
      value = rounded.getOperand(0);
    sym::SymbolSet used = Group::axesIn(element.index);
    Shape axes;
    for (const Group::Axis &axis : group.axes())
      if (axis.isInner && used.contains(axis.symbol.name()))
        axes.push_back(axis.symbol);
    sym::Cond mask =
        group.simplify(element.mask && store.once && layout::isNew(store.target, element.index));
    sym::Expr offset = place.view.at(element.index);
    if (store.row) {
      const Subscript &row = group.subscripts.at(store.row->name());
      offset = *store.row * row.rowLength + element.index.back();
      mask = mask && *store.row < row.extent - 1;
    }
    // The spare entries of a batch are left out.
    for (const Element *each = &element; each->source == Source::Same; each = each->operands[0])
      if (!each->conditions.empty())
        mask = mask && each->conditions.front();
    SmallVector<Value> subscripted = subscriptsIn(mask.symbols());
    b.create<kernel::StoreOp>(location, value, argumentFor(place.buffer, /*isWritten=*/true),
                              group.simplify(offset, element.mask), mask, loopOver(axes),
                              subscripted, CombinerAttr());
  }

  /// A kernel's first position has no number, since the name is part of its fingerprint.
  void emitScatter(const Group::Store &store) {
    sym::Expr count = typeOf(store.target).getNumElements(),
              position = sym::Expr::symbol(result.writes.empty()
                                               ? "$scattered"
                                               : fmt::format("$scattered{}", result.writes.size()));
    Value value = emit(*store.element), offset = emit(*store.offset), past = index(count);
    offset = apply(ScalarFn::Select, {apply(ScalarFn::Lt, {offset, index(0)}), past,
                                      apply(ScalarFn::Min, {offset, past})});
    Value subscript = b.create<kernel::SubscriptOp>(location, offset, position, count + 1);
    b.create<kernel::StoreOp>(
        location, value, argumentFor(placements.of(store.target).buffer, /*isWritten=*/true),
        position, group.simplify(store.element->mask) && position < count, Exprs(), subscript,
        store.target.getDefiningOp<graph::ScatterOp>().getCombinerAttr());
  }

  void emitRoutine(const Group::Store &store) {
    Operation *op = group.anchor;
    Value element = emit(*store.element);
    SmallVector<Value> buffers;
    for (Value operand : op->getOperands().drop_front())
      buffers.push_back(
          argumentFor(placements.of(layout::ViewChain(operand).base).buffer, /*isWritten=*/false));
    buffers.push_back(argumentFor(placements.of(store.target).buffer, /*isWritten=*/true));
    auto call = b.create<routine::CallOp>(location, element, buffers);

    OpBuilder::InsertionGuard guard(b);
    Block *inside = b.createBlock(&call.getBodyRegion(), {}, op->getOperandTypes(),
                                  SmallVector<Location>(op->getNumOperands(), location));
    Operation *copy = b.clone(*op);
    copy->setOperands(inside->getArguments());
    copy->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    copy->setLoc(location);
    b.create<routine::YieldOp>(location, copy->getResult(0));
  }

  //===- Scalars -===//

  static Type scalarTypeOf(const Element &element) {
    return kernel::scalarTypeOf(typeOf(element.value).getElementType());
  }

  static std::optional<ScalarFn> roundingTo(Type element) {
    if (!graph::isNarrowFloat(element))
      return std::nullopt;
    return element.isF16() ? ScalarFn::RoundF16 : ScalarFn::RoundBF16;
  }

  Value constant(TypedAttr value) {
    Value &known = constants[value];
    if (!known)
      known = b.create<kernel::ConstantOp>(location, value);
    return known;
  }
  Value zero(Type type) { return constant(b.getZeroAttr(type)); }

  Value scalarIdentity(Combiner combiner, Type type) {
    graph::Constant value = graph::identityOf(combiner, type);
    if (isa<FloatType>(type))
      return constant(b.getFloatAttr(type, value.floatAt(0)));
    return constant(
        b.getIntegerAttr(type, APInt(64, value.intAt(0)).trunc(type.getIntOrFloatBitWidth())));
  }

  Value apply(ScalarFn fn, ValueRange inputs) {
    Type type = graph::isPredicate(fn) ? b.getI1Type() : inputs.back().getType();
    return b.create<kernel::ApplyOp>(location, type, fn, inputs);
  }

  Value cast(Value value, Type type) {
    return value.getType() == type
               ? value
               : b.create<kernel::ApplyOp>(location, type, ScalarFn::Cast, value);
  }

  Value index(const sym::Expr &expr) {
    if (std::optional<int64_t> value = expr.constant())
      return constant(b.getI64IntegerAttr(*value));
    return b.create<kernel::IndexOp>(location, expr, subscriptsIn(expr.symbols()));
  }

  /// Only where `where` holds does the result matter.
  Value select(const sym::Cond &condition, const sym::Cond &where, Value ifTrue, Value ifFalse) {
    sym::Cond test = group.simplify(condition, where);
    if (test.isTrue() || test.isFalse())
      return test.isTrue() ? ifTrue : ifFalse;
    Value holds = b.create<kernel::TestOp>(location, test, subscriptsIn(test.symbols()));
    return apply(ScalarFn::Select, {holds, ifTrue, ifFalse});
  }

  SmallVector<Value> subscriptsIn(const sym::SymbolSet &symbols) {
    SmallVector<Value> values;
    for (const auto &[name, subscript] : group.subscripts)
      if (symbols.contains(name))
        values.push_back(emitSubscript(name, subscript));
    return values;
  }

  Value emitSubscript(const std::string &name, const Subscript &subscript) {
    if (Value known = subscripts.lookup(name))
      return known;
    Value position = cast(emit(*subscript.position), b.getI64Type()), first = index(0);
    bool isOffset = !subscript.rowLength.is(0);
    if (isOffset)
      position = apply(ScalarFn::FloorDiv, {position, index(subscript.rowLength)});
    Value fromEnd = isOffset ? index(subscript.extent - 1)
                             : apply(ScalarFn::Add, {position, index(subscript.extent)});
    position = apply(ScalarFn::Select, {apply(ScalarFn::Lt, {position, first}), fromEnd, position});
    position = apply(ScalarFn::Min, {position, index(subscript.extent - 1)});
    position = apply(ScalarFn::Max, {position, first});
    return subscripts[name] = b.create<kernel::SubscriptOp>(
               location, position, sym::Expr::symbol(name), max(subscript.extent, 1));
  }

  //===- Elements -===//

  Value emit(const Element &element) {
    if (Value known = values.lookup(&element))
      return known;
    Value value;
    switch (element.source) {
    case Source::Zero:
      value = zero(scalarTypeOf(element));
      break;
    case Source::Same:
      value = emit(*element.operands.front());
      break;
    case Source::Loaded:
      value = load(element);
      break;
    case Source::Computed:
      value = TypeSwitch<Operation *, Value>(element.value.getDefiningOp())
                  .Case<graph::ConstantOp, graph::SizesOp, graph::IotaOp, graph::ElementwiseOp,
                        graph::CheckOp, graph::PadOp, graph::ConcatOp, graph::ReduceOp,
                        graph::PoolOp, graph::ScatterOp, graph::AttentionOp>(
                      [&](auto op) { return compute(element, op); })
                  .Case<graph::MatmulOp, graph::ConvOp>(
                      [&](auto) { return dot(element, element.loops); });
      break;
    case Source::Undecided:
      llvm_unreachable("the partition left an element undecided");
    }
    if (Type type = typeOf(element.value).getElementType();
        toRound.contains(element.value) && !fitsAlready(value, type))
      value = apply(*roundingTo(type), value);
    return values[&element] = value;
  }

  /// Whether rounding to `narrow` is known to change nothing.
  bool fitsAlready(Value value, Type narrow) {
    if (auto known = fitting.find({value, narrow}); known != fitting.end())
      return known->second;
    auto operandsFit = [&](ValueRange operands) {
      return llvm::all_of(operands, [&](Value each) { return fitsAlready(each, narrow); });
    };
    using enum ScalarFn;
    bool fits = TypeSwitch<Operation *, bool>(value.getDefiningOp())
                    .Case([&](kernel::LoadOp op) {
                      return op.getBuffer().getType().getElementType() == narrow;
                    })
                    .Case([&](kernel::ConstantOp op) {
                      double number = mlir::cast<FloatAttr>(op.getValue()).getValueAsDouble();
                      return b.getFloatAttr(narrow, number).getValueAsDouble() == number;
                    })
                    .Case([&](kernel::ReduceOp op) {
                      return llvm::is_contained({Combiner::Max, Combiner::Min}, op.getCombiner()) &&
                             operandsFit(op.getInput());
                    })
                    .Case([&](kernel::ApplyOp op) {
                      return op.getFn() == roundingTo(narrow) ||
                             (llvm::is_contained({Select, Max, Min, Neg, Abs}, op.getFn()) &&
                              operandsFit(op.getInputs().take_back(2)));
                    })
                    .Default(false);
    return fitting[{value, narrow}] = fits;
  }

  /// With `fill` wherever its mask fails.
  Value emitOr(const Element &element, const sym::Cond &where, Value fill) {
    Value value = emit(element);
    if (fill == zero(fill.getType()) &&
        (value.getDefiningOp<kernel::LoadOp>() || updatedRows.contains(value)))
      return value;
    return select(element.mask, where, value, fill);
  }

  Value load(const Element &element) {
    Placement place = placements.of(element.value);
    sym::Cond mask = group.simplify(element.mask);
    sym::Expr offset = group.simplify(place.view.at(element.index), mask);
    sym::SymbolSet symbols = offset.symbols();
    symbols.merge(mask.symbols());
    SmallVector<Value> used = subscriptsIn(symbols);
    return b.create<kernel::LoadOp>(location, scalarTypeOf(element),
                                    argumentFor(place.buffer, /*isWritten=*/false), offset, mask,
                                    used);
  }

  Value compute(const Element &element, graph::ConstantOp op) {
    Type type = scalarTypeOf(element);
    if (isa<FloatType>(type))
      return constant(b.getFloatAttr(type, op.getValue().floatAt(0)));
    APInt bits(64, op.getValue().intAt(0));
    return constant(b.getIntegerAttr(type, bits.trunc(type.getIntOrFloatBitWidth())));
  }

  Value compute(const Element &element, graph::SizesOp op) {
    Exprs sizes = op.getValues();
    sym::Expr position =
        reshapeIndex(element.index, op.getType().getShape(), {std::ssize(sizes)})[0];
    sym::Expr size = sizes.back();
    for (int64_t place = std::ssize(sizes) - 1; place-- > 0;)
      size = sym::select(eq(position, place), sizes[place], size);
    return cast(index(group.simplify(size, element.mask)), scalarTypeOf(element));
  }

  Value compute(const Element &element, graph::IotaOp) { return index(element.index.front()); }

  Value compute(const Element &element, graph::ElementwiseOp op) {
    auto inputs = llvm::map_to_vector(element.operands, [&](Element *e) { return emit(*e); });
    if (llvm::is_contained({ScalarFn::Saturate, ScalarFn::ToE4M3, ScalarFn::FromE4M3}, op.getFn()))
      return b.create<kernel::ApplyOp>(location, scalarTypeOf(element), op.getFn(), inputs);
    // An angle in the range of f16 needs no branch to reduce it.
    if ((op.getFn() == ScalarFn::Sin || op.getFn() == ScalarFn::Cos) &&
        op.getType().getElementType().isF16())
      inputs.front() = apply(ScalarFn::RoundF16, inputs.front());
    if (op.getFn() != ScalarFn::Cast && op.getFn() != ScalarFn::Convert)
      return apply(op.getFn(), inputs);
    Value value = cast(inputs.front(), scalarTypeOf(element));
    Type to = op.getType().getElementType();
    std::optional<ScalarFn> rounding = roundingTo(to);
    Type from = typeOf(op.getOperand(0)).getElementType();
    bool rounds = op.getFn() == ScalarFn::Cast && to != from && graph::byteWidth(from) > 1;
    return rounds && rounding ? apply(*rounding, value) : value;
  }

  /// The operands mean nothing where the mask fails, or outside a loop that has no rounds.
  Value compute(const Element &element, graph::CheckOp op) {
    sym::Cond exists = element.mask;
    for (const sym::Expr &size : op.getType().getShape())
      exists = exists && size > 0;
    Value holds = select(exists, {}, emit(*element.operands[0]), constant(b.getBoolAttr(true)));
    Value value = emit(*element.operands[1]), size = index(op.getSize());
    return b.create<kernel::CheckOp>(location, holds, value, size,
                                     argumentFor(placements.faultOf(op), /*isWritten=*/false));
  }

  Value compute(const Element &element, graph::PadOp) {
    return emitOr(*element.operands[0], element.mask, emit(*element.operands[1]));
  }

  Value compute(const Element &element, graph::ConcatOp) {
    Value value;
    for (size_t part = element.operands.size(); part-- > 0;) {
      if (element.operands[part]->source == Source::Zero)
        continue;
      Value own = emit(*element.operands[part]);
      value = value ? select(element.conditions[part], element.mask, own, value) : own;
    }
    return value ? value : zero(scalarTypeOf(element));
  }

  Value compute(const Element &element, graph::ScatterOp) {
    Value update = emit(*element.operands[0]), old = emit(*element.operands[1]);
    Value value = select(element.mask && element.conditions[0], {}, update, old);
    updatedRows.insert(value);
    return value;
  }

  Value reduce(Combiner combiner, Value input, Exprs axes) {
    return axes.empty() ? input
                        : b.create<kernel::ReduceOp>(location, combiner, input, loopOver(axes));
  }

  Value compute(const Element &element, graph::ReduceOp op) {
    return reduce(op.getCombiner(), emit(*element.operands[0]), element.loops);
  }

  Value compute(const Element &element, graph::PoolOp op) {
    Value identity = scalarIdentity(op.getCombiner(), scalarTypeOf(element));
    return reduce(op.getCombiner(), emitOr(*element.operands[0], {}, identity), element.loops);
  }

  Factors factorsOf(const Element &factor) const {
    Type type = typeOf(factor.value).getElementType();
    if (graph::isNarrowFloat(type))
      return type.isF16() ? Factors::F16 : Factors::BF16;
    return type.isF32() && options.allowTf32 ? Factors::TF32 : Factors::Exact;
  }

  /// Of the element's first two operands.
  Value dot(const Element &element, Exprs axes) {
    std::optional<Factors> codes = graph::codesOf(element.value.getDefiningOp());
    auto factorOf = [&](const Element &operand) -> Value {
      Value value = emitOr(operand, {}, zero(scalarTypeOf(operand)));
      if (codes == Factors::E4M3)
        return b.create<kernel::ApplyOp>(location, b.getF32Type(), ScalarFn::FromE4M3, value);
      return cast(value, scalarTypeOf(element));
    };
    Value lhs = factorOf(*element.operands[0]), rhs = factorOf(*element.operands[1]);
    if (axes.empty())
      return apply(ScalarFn::Mul, {lhs, rhs});
    return b.create<kernel::DotOp>(location, codes.value_or(factorsOf(*element.operands[0])), lhs,
                                   rhs, loopOver(axes));
  }

  Value compute(const Element &element, graph::AttentionOp op) {
    Type type = scalarTypeOf(element);
    Value scale = constant(b.getFloatAttr(type, op.getScale().convertToDouble()));
    Value score = apply(ScalarFn::Mul, {dot(element, element.scoreLoops), scale});
    if (std::optional<llvm::APFloat> cap = op.getCap())
      score = apply(ScalarFn::Mul, {apply(ScalarFn::Tanh, {score}),
                                    constant(b.getFloatAttr(type, cap->convertToDouble()))});
    if (op.getMask())
      score = apply(ScalarFn::Select, {emit(*element.operands[4]), score, zero(type)});
    if (op.getBias())
      score = apply(ScalarFn::Add, {score, cast(emit(*element.operands[3]), type)});
    if (!element.conditions[0].isTrue())
      score = select(element.conditions[0], {}, score, scalarIdentity(Combiner::Max, type));
    Value value =
        op.getLengths() ? emitOr(*element.operands[2], {}, zero(type)) : emit(*element.operands[2]);
    Value sink = op.getSink() ? cast(emit(*element.operands.back()), type) : Value();
    return b.create<kernel::AttendOp>(location, factorsOf(*element.operands[2]), score, value, sink,
                                      loopOver(element.loops), op.getNanIsZero());
  }

  Group &group;
  Placements &placements;
  const DenseSet<Value> &toRound;
  const FusionOptions &options;
  OpBuilder b;
  Location location;
  Block *body = nullptr;
  EmittedKernel result;
  sym::SymbolSet looped;
  DenseMap<const Element *, Value> values;
  DenseMap<std::pair<Value, Type>, bool> fitting;
  /// Like loads, they are 0 where their masks fail.
  DenseSet<Value> updatedRows;
  DenseMap<Attribute, Value> constants;
  llvm::StringMap<Value> subscripts;
};

} // namespace

EmittedKernel emitKernel(Group &group, Placements &placements, const DenseSet<Value> &toRound,
                         const FusionOptions &options) {
  return Emitter(group, placements, toRound, options).run();
}

} // namespace onnxc::fusion
