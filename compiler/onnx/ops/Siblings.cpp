// A batch has a first axis for the siblings. An axis along which their sizes differ is *ragged*: it
// has room for their bound, and past a sibling's own size it may hold anything.
#include "compiler/onnx/ops/Siblings.h"

#include "compiler/onnx/ops/Routines.h"
#include "ir/symbolic/Interval.h"

#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

using namespace mlir;

namespace onnxc::importer {
namespace {
using namespace graph;
using routine::MergeOp;
using routine::ScanOp;
using routine::SortOp;
using routine::SuppressOp;

/// Fewer run side by side on the streams, at their real sizes.
constexpr size_t kLeastSiblings = 6;
/// Of a batch, at the typical sizes.
constexpr int64_t kMostElements = 1 << 24;
constexpr int kMaxDepth = 200;

/// One for each sibling.
using Values = SmallVector<Value>;
using Sizes = SmallVector<Expr>;

/// Thrown for siblings that make no batch.
struct Unlike {};

void expect(bool holds) {
  if (!holds)
    throw Unlike();
}

Sizes dimsOf(ArrayRef<Value> values, int64_t axis) {
  return llvm::map_to_vector(values, [&](Value value) { return typeOf(value).getDim(axis); });
}

bool isRagged(ArrayRef<Value> values, int64_t axis) {
  return !llvm::all_equal(dimsOf(values, axis));
}

bool isRaggedFrom(ArrayRef<Value> values, int64_t first) {
  return llvm::any_of(
      llvm::seq(std::min(first, typeOf(values[0]).getRank()), typeOf(values[0]).getRank()),
      [&](int64_t axis) { return isRagged(values, axis); });
}

/// Whether each sibling's elements have the same row-major offsets in its room as by themselves.
bool keepsOffsets(ArrayRef<Value> values) {
  int64_t first = 0;
  while (first < typeOf(values[0]).getRank() && !isRagged(values, first) &&
         typeOf(values[0]).getDim(first).is(1))
    ++first;
  return !isRaggedFrom(values, first + 1);
}

Values operandsOf(ArrayRef<Value> values, unsigned number) {
  return llvm::map_to_vector(
      values, [&](Value value) { return value.getDefiningOp()->getOperand(number); });
}

template <typename Op, typename Get>
Sizes collect(ArrayRef<Value> values, Get get) {
  return llvm::map_to_vector(values,
                             [&](Value value) -> Expr { return get(value.getDefiningOp<Op>()); });
}

Ints shifted(ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(axes, [](int64_t axis) { return axis < 0 ? axis : axis + 1; });
}

class Batcher {
public:
  Batcher(graph::Builder &b, FlowBuilder &flow, int64_t count)
      : b(b), flow(flow), count(count), i64(b.ops().getI64Type()),
        function(cast<func::FuncOp>(b.ops().getBlock()->getParentOp())),
        definitions(graph::Sizes::of(function).definitions), typical(typicalSizes(function)) {}

  Tensor batch(const Values &values) {
    std::vector<const void *> key;
    for (Value value : values)
      key.push_back(value.getAsOpaquePointer());
    if (auto found = batches.find(key); found != batches.end()) {
      expect(static_cast<bool>(found->second));
      return found->second;
    }
    Tensor &result = batches[key];
    expect(llvm::all_of(values, [&](Value value) {
      return typeOf(value).getRank() == typeOf(values[0]).getRank() &&
             typeOf(value).getElementType() == typeOf(values[0]).getElementType();
    }));
    Shape room = roomOf(values);
    if (llvm::all_equal(values))
      return result = b.broadcast(b.tensor(values[0]), room);
    try {
      llvm::SaveAndRestore deeper(depth, depth + 1);
      expect(depth < kMaxDepth &&
             sym::product(room).evaluate(typical).value_or(INT64_MAX) <= kMostElements);
      return result = fit(rebuild(values, room), room);
    } catch (Unlike) {
      expect(!isRaggedFrom(values, 0));
    }
    return result =
               b.concat(llvm::map_to_vector(
                            values, [&](Value value) { return b.unsqueeze(b.tensor(value), {0}); }),
                        0);
  }

  /// [siblings, room]: true within each one's own size.
  Tensor isOwn(const Sizes &sizes) { return b.iota(roomOf(sizes)) < column(sizes, 2); }

private:
  //===- Sizes -===//

  /// For each size, the variables that not all of them have, in the order in which they were read.
  /// Definitions that hide those are written out.
  SmallVector<SmallVector<std::string>> ownVariables(Sizes &sizes) const {
    auto isShared = [&](const std::string &symbol) {
      return llvm::all_of(sizes, [&](const Expr &size) { return size.uses(symbol); });
    };
    for (const Definition &definition : llvm::reverse(definitions))
      if (!isShared(definition.symbol))
        for (Expr &size : sizes)
          if (size.uses(definition.symbol))
            size = size.substitute({{definition.symbol, definition.value}});
    SmallVector<SmallVector<std::string>> all;
    for (const Expr &size : sizes) {
      SmallVector<std::string> &own = all.emplace_back();
      llvm::copy_if(size.symbols(), std::back_inserter(own), std::not_fn(isShared));
      expect(llvm::all_of(own, [&](const std::string &name) { return flow.originOf(name); }));
      llvm::sort(own, [&](const std::string &x, const std::string &y) {
        return flow.originOf(x)->number < flow.originOf(y)->number;
      });
    }
    return all;
  }

  Expr roomOf(Sizes sizes) const {
    while (!llvm::all_equal(sizes)) {
      auto variables = ownVariables(sizes);
      expect(llvm::none_of(variables, [](const auto &own) { return own.empty(); }));
      for (auto [size, own] : llvm::zip(sizes, variables)) {
        sym::Substitution bounds;
        for (const std::string &name : own)
          bounds.emplace(name, flow.originOf(name)->most);
        size = sym::upperBound(size, {own.begin(), own.end()}).substitute(bounds);
        size = b.facts().simplify(size);
      }
    }
    expect(sizes.front().kind() != Expr::Kind::Overflow);
    return sizes.front();
  }

  Shape roomOf(const Values &values) const {
    Shape room = {count};
    for (int64_t axis : llvm::seq(typeOf(values[0]).getRank()))
      room.push_back(roomOf(dimsOf(values, axis)));
    return room;
  }

  /// A vector of the sizes.
  Tensor stack(Sizes sizes) {
    auto variables = ownVariables(sizes);
    if (llvm::all_of(variables, [](const auto &own) { return own.empty(); }))
      return llvm::all_equal(sizes) ? b.broadcast(b.materialize(sizes[0], i64), Expr(count))
                                    : b.sizes(sizes, count, i64);
    for (auto [size, own] : llvm::zip(sizes, variables)) {
      expect(own.size() == variables[0].size());
      sym::Substitution asFirst;
      for (auto [name, first] : llvm::zip(own, variables[0]))
        asFirst.emplace(name, Expr::symbol(first));
      expect(size.substitute(asFirst) == sizes[0]);
    }
    std::map<std::string, Tensor> vectors;
    for (auto [number, name] : llvm::enumerate(variables[0])) {
      Values sources;
      int64_t element = flow.originOf(name)->element;
      for (const auto &own : variables) {
        expect(flow.originOf(own[number])->element == element);
        sources.push_back(flow.originOf(own[number])->values);
      }
      vectors[name] = pick(rowsOf(batch(sources)), 1, element);
    }
    return evaluate(sizes[0], vectors);
  }

  /// The same along the first of `rank` axes.
  Tensor column(const Sizes &sizes, int64_t rank) {
    return b.unsqueeze(stack(sizes), axisRange(1, rank));
  }

  Tensor evaluate(const Expr &size, const std::map<std::string, Tensor> &vectors) {
    using Kind = Expr::Kind;
    if (llvm::none_of(vectors, [&](const auto &entry) { return size.uses(entry.first); }))
      return b.materialize(size, i64);
    if (size.kind() == Kind::Symbol)
      return vectors.at(size.name());
    Tensors operands = llvm::map_to_vector<4>(
        size.operands(), [&](const Expr &operand) { return evaluate(operand, vectors); });
    if (size.kind() == Kind::Select)
      return b.select(evaluate(size.condition(), vectors), operands[0], operands[1]);
    ScalarFn fn = size.kind() == Kind::Sum        ? ScalarFn::Add
                  : size.kind() == Kind::Product  ? ScalarFn::Mul
                  : size.kind() == Kind::FloorDiv ? ScalarFn::FloorDiv
                  : size.kind() == Kind::Mod      ? ScalarFn::Mod
                  : size.kind() == Kind::Min      ? ScalarFn::Min
                                                  : ScalarFn::Max;
    for (Tensor operand : llvm::drop_begin(operands))
      operands[0] = b.binary(fn, operands[0], operand);
    return operands[0];
  }

  Tensor evaluate(const sym::Cond &condition, const std::map<std::string, Tensor> &vectors) {
    using Kind = sym::Cond::Kind;
    Kind kind = condition.kind();
    if (kind == Kind::Zero || kind == Kind::NonZero || kind == Kind::NonNegative) {
      Tensor value = evaluate(condition.expr(), vectors);
      return kind == Kind::Zero      ? b.equal(value, 0)
             : kind == Kind::NonZero ? ~b.equal(value, 0)
                                     : value >= 0;
    }
    expect(kind == Kind::And || kind == Kind::Or);
    Tensor all = evaluate(condition.operands().front(), vectors);
    for (const sym::Cond &operand : condition.operands().subspan(1))
      all = kind == Kind::And ? all & evaluate(operand, vectors) : all | evaluate(operand, vectors);
    return all;
  }

  //===- Tensors -===//

  /// Equal sizes that are spelled differently may have different bounds.
  Tensor fit(Tensor x, ArrayRef<Expr> room) {
    Shape more;
    for (auto [has, wanted] : llvm::zip_equal(x.shape(), room))
      more.push_back(b.facts().simplify(wanted - has));
    return llvm::all_of(more, [](const Expr &size) { return size.is(0); })
               ? x
               : b.padWithZeros(x, Shape(room.size(), 0), more);
  }

  Tensor rowsOf(Tensor x) { return b.reshape(x, {count, sym::product(x.shape().drop_front())}); }

  /// The siblings' axis joins the next one, which routines take as their own batch.
  Tensor joinFirstAxes(Tensor x) { return b.regroup(x, 0, 2, x.dim(0) * x.dim(1)); }
  Tensor splitFirstAxis(Tensor x, const Expr &own) { return b.regroup(x, 0, 1, {count, own}); }

  /// With `fill` past each sibling's own size along these axes.
  Tensor filled(const Values &values, ArrayRef<int64_t> axes, const Operand &fill) {
    Tensor x = batch(values);
    for (int64_t axis : axes) {
      Shape shape(x.rank(), 1);
      shape[0] = count, shape[axis + 1] = x.dim(axis + 1);
      if (isRagged(values, axis))
        x = b.select(b.reshape(isOwn(dimsOf(values, axis)), shape), x, fill);
    }
    return x;
  }

  Tensor extreme(Type element, bool isHighest) {
    if (isa<FloatType>(element))
      return b.scalar(isHighest ? HUGE_VAL : -HUGE_VAL, element);
    unsigned bits = element.getIntOrFloatBitWidth();
    int64_t value = bits == 1 || element.isUnsignedInteger()
                        ? (isHighest ? static_cast<int64_t>(llvm::maxUIntN(bits)) : 0)
                        : (isHighest ? llvm::maxIntN(bits) : llvm::minIntN(bits));
    return b.constant(Constant::ofInts(element, {}, value));
  }

  //===- Ops -===//

  Tensor rebuild(const Values &values, ArrayRef<Expr> room) {
    Operation *first = values[0].getDefiningOp();
    SmallVector<Location> nodes;
    for (Value value : values) {
      Operation *op = value.getDefiningOp();
      expect(op && op->getName() == first->getName() &&
             op->getNumOperands() == first->getNumOperands());
      // These have sizes in their attributes, or are made anew.
      expect(isa<SizesOp, SliceOp, ScanOp, SortOp, MergeOp>(op) ||
             op->getAttrDictionary() == first->getAttrDictionary());
      nodes.push_back(op->getLoc());
    }
    // The operands go first, so that each op gets the names of its own nodes.
    if (!isa<MergeOp, ScanOp, MatmulOp, ConvOp, AttentionOp, PoolOp, CheckOp>(first))
      for (unsigned number : llvm::seq(first->getNumOperands()))
        batch(operandsOf(values, number));
    b.setLocation(b.ops().getFusedLoc(nodes));
    auto operand = [&](unsigned number) { return batch(operandsOf(values, number)); };
    return TypeSwitch<Operation *, Tensor>(first)
        .Case([&](ConstantOp) { return b.broadcast(b.tensor(values[0]), room); })
        .Case([&](IotaOp) { return b.broadcast(b.iota(room[1]), room); })
        .Case([&](TransposeOp op) {
          Ints perm = shifted(op.getPerm());
          perm.insert(perm.begin(), 0);
          return b.transpose(operand(0), perm);
        })
        .Case([&](ConcatOp op) {
          auto axis = static_cast<int64_t>(op.getAxis());
          Tensors parts;
          for (unsigned number : llvm::seq(op->getNumOperands())) {
            expect(!isRagged(operandsOf(values, number), axis));
            Shape own(room);
            own[axis + 1] = typeOf(op->getOperand(number)).getDim(axis);
            parts.push_back(fit(operand(number), own));
          }
          return b.concat(parts, axis + 1);
        })
        .Case<SizesOp, ElementwiseOp, BroadcastOp, ReshapeOp, SliceOp, GatherOp, ReduceOp,
              ScatterOp, ScanOp, SuppressOp>([&](auto op) { return rebuild(op, values, room); })
        .Case<SortOp, MergeOp>([&](auto) { return rebuildSort(values, room); })
        .Default([](Operation *) -> Tensor { throw Unlike(); });
  }

  Tensor rebuild(SizesOp op, const Values &values, ArrayRef<Expr> room) {
    expect(!op.getValues().empty());
    Tensors columns;
    for (size_t element : llvm::seq(op.getValues().size()))
      columns.push_back(column(
          collect<SizesOp>(values, [&](SizesOp each) { return each.getValues()[element]; }), 2));
    return b.cast(b.reshape(b.concat(columns, 1), room), op.getType().getElementType());
  }

  Tensor rebuild(ElementwiseOp op, const Values &values, ArrayRef<Expr> room) {
    Values operands;
    for (unsigned number : llvm::seq(op->getNumOperands()))
      operands.push_back(fit(batch(operandsOf(values, number)), room));
    auto type =
        graph::TensorType::get(typeOf(operands[0]).getShape(), op.getType().getElementType());
    return b.tensor(
        b.ops().create<ElementwiseOp>(Value(b.iota(1)).getLoc(), type, op.getFn(), operands));
  }

  Tensor rebuild(BroadcastOp, const Values &values, ArrayRef<Expr> room) {
    Values sources = operandsOf(values, 0);
    Tensor x = batch(sources);
    Shape from(x.shape());
    for (int64_t axis : llvm::seq(x.rank() - 1)) {
      if (!isRagged(sources, axis) && !isRagged(values, axis))
        continue;
      if (!isRagged(sources, axis) && from[axis + 1].is(1))
        continue;
      expect(dimsOf(sources, axis) == dimsOf(values, axis));
      from[axis + 1] = room[axis + 1];
    }
    return b.broadcast(fit(x, from), room);
  }

  Tensor rebuild(ReshapeOp, const Values &values, ArrayRef<Expr> room) {
    Values sources = operandsOf(values, 0);
    expect(keepsOffsets(sources) && keepsOffsets(values));
    Tensor x = batch(sources);
    Expr wanted = sym::product(room.drop_front());
    if (!b.facts().canProveEqual(sym::product(x.shape().drop_front()), wanted))
      x = fit(rowsOf(x), {count, wanted});
    return b.reshape(x, room);
  }

  Tensor rebuild(SliceOp op, const Values &values, ArrayRef<Expr> room) {
    Values sources = operandsOf(values, 0);
    Tensor x = batch(sources);
    for (auto [axis, step] : llvm::enumerate(op.getSteps())) {
      expect(llvm::all_of(values, [&](Value value) {
        return value.getDefiningOp<SliceOp>().getSteps() == op.getSteps();
      }));
      Sizes starts = collect<SliceOp>(values, [&](SliceOp each) { return each.getStarts()[axis]; });
      int64_t along = static_cast<int64_t>(axis) + 1;
      bool isShared = llvm::all_equal(starts) && step == 1;
      if (isShared && b.facts().canProve(starts[0] + room[along] <= x.dim(along)))
        x = b.slice(x, along, starts[0], room[along]);
      else
        x = takeAlong(
            x, column(starts, x.rank()) + b.positions(room[along], along, x.rank()) * step, along);
    }
    return x;
  }

  Tensor rebuild(GatherOp op, const Values &values, ArrayRef<Expr> room) {
    Values sources = operandsOf(values, 0);
    Tensor x = batch(sources);
    Shape from(x.shape());
    Tensors indices;
    for (auto [axis, along] : llvm::enumerate(op.getAxes())) {
      auto own = static_cast<int64_t>(axis);
      if (along >= 0) {
        if (!b.facts().canProve(room[along + 1] <= from[axis + 1]))
          from[axis + 1] = room[along + 1];
        continue;
      }
      Tensor at = fit(batch(operandsOf(values, indices.size() + 1)), room);
      if (isRagged(sources, own)) {
        Tensor size = column(dimsOf(sources, own), at.rank());
        at = asInt64(at);
        at = b.max(b.min(b.select(at < 0, at + size, at), size - 1), 0);
      }
      indices.push_back(at);
    }
    Ints axes = shifted(op.getAxes());
    axes.insert(axes.begin(), 0);
    return b.gather(fit(x, from), indices, axes, room);
  }

  Tensor rebuild(ReduceOp op, const Values &values, ArrayRef<Expr>) {
    Combiner how = op.getCombiner();
    Type element = op.getInput().getType().getElementType();
    Tensor identity = how == Combiner::Max || how == Combiner::Min
                          ? extreme(element, how == Combiner::Min)
                          : b.scalar(how == Combiner::Mul, element);
    return b.reduce(how, filled(operandsOf(values, 0), op.getAxes(), identity),
                    shifted(op.getAxes()));
  }

  Tensor rebuild(ScatterOp op, const Values &values, ArrayRef<Expr> room) {
    expect(keepsOffsets(values));
    Values given = operandsOf(values, 1);
    Tensor offsets = filled(given, axisRange(0, typeOf(given[0]).getRank()), -1);
    Tensor elements = column(
        collect<ScatterOp>(values, [](ScatterOp each) { return each.getType().getNumElements(); }),
        offsets.rank());
    Tensor starts = b.positions(count, 0, offsets.rank()) * sym::product(room.drop_front());
    offsets = b.select((offsets >= 0) & (offsets < elements), starts + offsets, -1);
    Tensor x = fit(batch(operandsOf(values, 0)), room),
           updates = fit(batch(operandsOf(values, 2)), offsets.shape());
    return op.getCombiner() ? b.scatter(*op.getCombiner(), x, offsets, updates)
                            : b.scatter(x, offsets, updates);
  }

  Tensor rebuild(ScanOp op, const Values &values, ArrayRef<Expr>) {
    expect(llvm::all_of(values, [&](Value value) {
      auto each = value.getDefiningOp<ScanOp>();
      return each.getCombiner() == op.getCombiner() && each.getExclusive() == op.getExclusive();
    }));
    return scan(op.getCombiner(), batch(operandsOf(values, 0)), 2, op.getExclusive());
  }

  /// What fills the room sorts last, since it is later than any element that is equal to it.
  Tensor rebuildSort(const Values &values, ArrayRef<Expr> room) {
    Values sorts = values;
    for (Value &sort : sorts)
      while (auto merge = sort.getDefiningOp<MergeOp>())
        sort = merge.getInput();
    bool descends = sorts[0].getDefiningOp<SortOp>().getDescending();
    expect(llvm::all_of(sorts, [&](Value sort) {
      return sort.getDefiningOp<SortOp>().getDescending() == descends;
    }));
    Values keys = operandsOf(sorts, 0);
    Type element = typeOf(keys[0]).getElementType();
    Tensor x = filled(keys, 1,
                      !descends && isa<FloatType>(element) ? b.scalar(NAN, element)
                                                           : extreme(element, !descends));
    Expr kept = b.facts().simplify(min(room[2], x.dim(2)));
    return splitFirstAxis(sortedEntries(joinFirstAxes(x), descends, kept), x.dim(1));
  }

  Tensor rebuild(SuppressOp op, const Values &values, ArrayRef<Expr> room) {
    Values limits = operandsOf(values, 2);
    EqualValues equal;
    expect(!isRagged(values, 0) && !isRagged(values, 1) && llvm::all_of(limits, [&](Value limit) {
      return equal.leaderOf(limit) == equal.leaderOf(limits[0]);
    }));
    Tensor candidates = filled(operandsOf(values, 0), 2, -1);
    Tensor boxes = fit(batch(operandsOf(values, 1)), {count, room[1], candidates.dim(3), 4});
    Tensor picks =
        makeRoutine<SuppressOp>(b, {count * room[1], room[2], room[3]}, i64,
                                joinFirstAxes(candidates), joinFirstAxes(boxes), op.getLimit());
    return splitFirstAxis(picks, room[1]);
  }

  graph::Builder &b;
  FlowBuilder &flow;
  int64_t count;
  Type i64;
  func::FuncOp function;
  std::vector<Definition> definitions;
  sym::Valuation typical;
  /// Null for siblings that make none.
  std::map<std::vector<const void *>, Tensor> batches;
  int depth = 0;
};

} // namespace

Tensor concatSiblings(ArrayRef<Tensor> parts, int64_t axis, FlowBuilder &flow) {
  Values values(parts.begin(), parts.end());
  auto isAlike = [&](Tensor part) {
    return part.rank() == parts[0].rank() && !part.dim(axis).constant();
  };
  if (parts.size() < kLeastSiblings || !flow.isNeeded() || !llvm::all_of(parts, isAlike) ||
      llvm::any_of(llvm::seq(parts[0].rank()),
                   [&](int64_t each) { return isRagged(values, each) != (each == axis); }))
    return {};
  graph::Builder &b = parts[0].builder();
  Location own = Value(b.iota(1)).getLoc();
  Tensor rows, isOwn;
  try {
    Batcher batcher(b, flow, std::ssize(parts));
    rows = moveAxis(batcher.batch(values), axis + 1, 1);
    isOwn = batcher.isOwn(dimsOf(values, axis));
  } catch (Unlike) {
    rows = {};
  } catch (const InvalidOperands &) { // A limit that each part meets may not hold of their bound.
    rows = {};
  }
  b.setLocation(own);
  if (!rows)
    return {};
  rows = b.regroup(rows, 0, 2, rows.dim(0) * rows.dim(1));
  return moveAxis(b.take(rows, positionsOfTrue(flatten(isOwn), flow), 0), 0, axis);
}

} // namespace onnxc::importer
