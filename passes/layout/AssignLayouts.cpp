// Gives every tensor the order of axes that it has if it is stored, and marks those that must be.
//
// Convolutions make channels-last results, and other ops follow their operands. An op with a need
// reads its operand as a strided view where some order of the view's base allows that, so that the
// producer writes the layout in the first place. Only otherwise is a copy made: a cast to the same
// type, which fusion may still fold into the producer.
#include "ir/library/LibraryOps.h"
#include "ir/plugin/PluginOps.h"
#include "ir/routine/RoutineOps.h"
#include "passes/graph/Gathered.h"
#include "passes/graph/Match.h"
#include "passes/layout/InPlaceConcats.h"
#include "passes/layout/InPlaceScatters.h"
#include "passes/layout/Marks.h"
#include "passes/layout/Needs.h"
#include "passes/layout/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace onnxc::layout {
namespace {
using namespace graph;

/// With more axes of a size other than 1, only the usual orders are tried.
constexpr size_t kMaxPermutedAxes = 4;

class LayoutAssigner {
public:
  explicit LayoutAssigner(func::FuncOp function)
      : function(function), facts(analyzerFor(function)), estimates(function),
        builder(function.getContext()) {}

  void run() {
    Block &body = function.front();
    for (Operation &op : body)
      if (isa<routine::ScanOp, routine::FftOp>(op))
        absorbNarrowing(op.getResult(0));
    for (const Alias &alias : Sizes::of(function).aliases) {
      OpOperand &output = body.getTerminator()->getOpOperand(alias.output);
      alias.appends() ? appendToInput(output, alias) : replaceInput(output, alias);
    }
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body.without_terminator()))) {
      for (OpOperand &operand : op->getOpOperands())
        if (std::optional<Need> need = needOf(operand, facts, estimates))
          satisfy(operand, *need);
      if (!settled.contains(op->getResult(0)))
        setOrder(op->getResult(0), naturalOrder(op));
      if (isa<ScatterOp, plugin::ResultOp>(op) || routine::isRoutine(op))
        store(op->getResult(0), orderOf(op->getResult(0)));
      if (routine::isRoutine(op))
        walkInRowMajorOrder(op->getOpOperand(0));
      if (isa<library::LibraryCall>(op))
        op->setAttr(kStoredAttr, builder.getUnitAttr());
    }
    for (OpOperand &output : body.getTerminator()->getOpOperands())
      if (!shared.contains(&output))
        placeOutput(output);
    writeConcatsInPlace(function, facts, estimates);
    updateScattersInPlace(function);
  }

private:
  void store(Value value, const Order &order) {
    if (isa<BlockArgument>(value))
      return;
    markStored(value, order);
    settled.insert(value);
  }

  /// A routine has no epilogue, but can round what it stores.
  static void absorbNarrowing(Value result) {
    SmallVector<Value> chain = {result};
    while (isa_and_present<ReshapeOp, TransposeOp>(soleUser(chain.back())))
      chain.push_back(soleUser(chain.back())->getResult(0));
    Operation *change = soleUser(chain.back());
    if (!changesFloatType(change) || !typeOf(result).getElementType().isF32())
      return;
    Type narrow = typeOf(change->getResult(0)).getElementType();
    if (!isNarrowFloat(narrow))
      return;
    for (Value value : chain)
      value.setType(graph::TensorType::get(typeOf(value).getShape(), narrow));
    change->getResult(0).replaceAllUsesWith(chain.back());
    addNodes(result.getDefiningOp(), change->getLoc());
    change->erase();
  }

  /// A kernel's axes walk a value in its order, and a routine counts elements in row-major order.
  void walkInRowMajorOrder(OpOperand &operand) {
    builder.setInsertionPoint(operand.getOwner());
    operand.set(
        builder.create<ReshapeOp>(builder.getUnknownLoc(), operand.get().getType(), operand.get()));
  }

  Order naturalOrder(Operation *op) {
    int64_t rank = typeOf(op->getResult(0)).getRank();
    if (isa<ConvOp, library::Convolution>(op))
      return channelsLast(rank);
    if (isa<AttentionOp, library::Attention>(op))
      return attentionOrder();
    if (auto transpose = dyn_cast<TransposeOp>(op)) {
      SmallVector<int64_t> inverse = invertPermutationVector(transpose.getPerm());
      return llvm::map_to_vector<4>(orderOf(transpose.getInput()),
                                    [&](int64_t axis) { return inverse[axis]; });
    }
    if (auto reshapeOp = dyn_cast<ReshapeOp>(op))
      return orderAfter(reshapeOp);
    if (auto gather = dyn_cast<GatherOp>(op))
      return orderAfter(gather);
    if (isa<CheckOp, SliceOp, BroadcastOp, PadOp, ReduceOp, PoolOp>(op))
      return orderOf(op->getOperand(0));
    if (isa<ElementwiseOp, ConcatOp>(op))
      return orderOf(leadingOperand(op));
    return rowMajor(rank);
  }

  /// Each axis takes the place of the input's outermost axis that it moves along.
  static Order orderAfter(GatherOp op) {
    Order order = rowMajor(op.getType().getRank()), source = orderOf(op.getInput());
    if (llvm::is_sorted(source))
      return order;
    auto movesAlong = [&](int64_t axis, int64_t along) {
      if (op.getAxes()[along] >= 0)
        return op.getAxes()[along] == axis;
      Value indices = op.getIndices()[llvm::count(op.getAxes().take_front(along), -1)];
      return !typeOf(beforeBroadcast(indices)).getDim(axis).is(1);
    };
    auto placeOf = [&](int64_t axis) {
      return llvm::find_if(source, [&](int64_t along) { return movesAlong(axis, along); });
    };
    auto rankOf = [&](int64_t axis) {
      return placeOf(axis) == source.end() ? source.begin() : placeOf(axis);
    };
    llvm::stable_sort(order, [&](int64_t a, int64_t b) { return rankOf(a) < rankOf(b); });
    return order;
  }

  /// The value whose reshape this one undoes, as around a GroupNorm; or null.
  Value beforeRoundTrip(ReshapeOp op) {
    constexpr int kMaxSteps = 16;
    Operation *before = op.getInput().getDefiningOp();
    for (int step = 0; step < kMaxSteps && isa_and_present<ElementwiseOp>(before); ++step)
      before = leadingOperand(before).getDefiningOp();
    auto first = dyn_cast_if_present<ReshapeOp>(before);
    return first && typeOf(first.getInput()).getShape() == op.getType().getShape()
               ? first.getInput()
               : Value();
  }

  Order orderAfter(ReshapeOp op) {
    if (Value before = beforeRoundTrip(op); before && llvm::is_sorted(orderOf(op.getInput())))
      return orderOf(before);
    Exprs from = typeOf(op.getInput()).getShape(), to = op.getType().getShape();
    Order order = rowMajor(op.getType().getRank());
    if (auto view = reshape(dense(from, orderOf(op.getInput())), from, to, facts))
      llvm::stable_sort(order, [&](int64_t a, int64_t b) {
        return estimates.of(view->strides[a]) > estimates.of(view->strides[b]);
      });
    // Axes of size 1 alone make no other layout.
    return isDense(dense(to, order), to, rowMajor(op.getType().getRank()), facts)
               ? rowMajor(op.getType().getRank())
               : order;
  }

  /// A product writes its rows whole. Else a transposed input would set the order of all the
  /// residual sums that follow it.
  static bool followsMatmul(Value value, int depth = 0) {
    constexpr int kMaxDepth = 5;
    Operation *op = value.getDefiningOp();
    bool keepsRows =
        isa_and_present<ElementwiseOp>(op) ||
        (isa_and_present<ReshapeOp>(op) &&
         typeOf(value).getShape().take_back() == typeOf(op->getOperand(0)).getShape().take_back());
    return isa_and_present<MatmulOp, library::Matmul>(op) ||
           (keepsRows && depth < kMaxDepth &&
            llvm::any_of(
                op->getOperands(), [&](Value each) { return followsMatmul(each, depth + 1); }));
  }

  /// The one that reads the most memory; among equals, one that is not merely row-major.
  Value leadingOperand(Operation *op) {
    auto rankOf = [&](Value operand) {
      Value compact = beforeBroadcast(operand);
      return std::tuple(!constantOf(compact), estimates.elements(compact),
                        isa<ElementwiseOp>(op) && followsMatmul(operand),
                        !llvm::is_sorted(orderOf(operand)));
    };
    return *llvm::max_element(op->getOperands(),
                              [&](Value a, Value b) { return rankOf(a) < rankOf(b); });
  }

  SmallVector<Order> possibleOrders(Value base, const Order &preferred) {
    SmallVector<Order> orders = {orderOf(base)};
    if (isa<BlockArgument>(base) || settled.contains(base))
      return orders;
    TensorType type = typeOf(base);
    if (static_cast<int64_t>(preferred.size()) == type.getRank())
      orders.insert(constantOf(base) ? orders.begin() : orders.end(), preferred);
    orders.append({rowMajor(type.getRank()), channelsLast(type.getRank())});

    Order order = rowMajor(type.getRank());
    auto *varying = std::stable_partition(order.begin(), order.end(),
                                          [&](int64_t axis) { return type.getDim(axis).is(1); });
    if (static_cast<size_t>(order.end() - varying) <= kMaxPermutedAxes)
      while (std::next_permutation(varying, order.end()))
        orders.push_back(order);

    // A producer writes whole lines only along the axis that is innermost for it.
    auto innermost = [&](const Order &candidate) {
      auto found = llvm::find_if(llvm::reverse(candidate),
                                 [&](int64_t axis) { return !type.getDim(axis).is(1); });
      return found == candidate.rend() ? -1 : *found;
    };
    if (!constantOf(base))
      std::ranges::stable_partition(
          orders, [&](const Order &each) { return innermost(each) == innermost(orderOf(base)); });
    return orders;
  }

  /// Stores the chain's base in an order that meets the need, if there is one.
  bool storeBase(const ViewChain &chain, const Need &need) {
    Operation *producer = chain.base.getDefiningOp();
    for (const Order &order : possibleOrders(chain.base, need.best)) {
      Strided whole = dense(roomOf(chain.base), order);
      std::optional<Strided> view = chain.follow(whole, facts);
      if (!view || !need.accepts(*view))
        continue;
      if (isa_and_nonnull<library::LibraryCall>(producer) &&
          !needOfResult(producer, facts).accepts(whole))
        continue;
      store(chain.base, order);
      return true;
    }
    return false;
  }

  void satisfy(OpOperand &operand, const Need &need) {
    if (Operation *op = operand.get().getDefiningOp(); op && op->hasAttr(kNestedAttr))
      return;
    if (isa<MatmulOp>(operand.getOwner()) && markUnpacking(operand.get()))
      return;
    if (markGathered(operand, need))
      return;
    ViewChain chain(operand.get());
    if (need.kind == Need::Kind::IfConstant && !constantOf(chain.base))
      return;
    if (markPrologue(operand, need) || storeBase(chain, need))
      return;
    if (need.kind == Need::Kind::Strict)
      storeCopy(operand, need);
    else
      store(chain.base, orderOf(chain.base));
  }

  bool markUnpacking(Value weight) {
    llvm::SetVector<Operation *> ops = unpackingOps(weight);
    if (llvm::any_of(ops, [](Operation *op) { return op->hasAttr(kStoredAttr); }))
      return false;
    for (Operation *op : ops)
      op->setAttr(kPrologueAttr, builder.getUnitAttr());
    return !ops.empty();
  }

  bool markGathered(OpOperand &operand, const Need &need) {
    std::optional<GatheredOperand> found = GatheredOperand::of(operand);
    if (!found || llvm::any_of(found->ops, [](Operation *op) { return op->hasAttr(kStoredAttr); }))
      return false;
    for (Operation *op : found->ops)
      op->setAttr(kPrologueAttr, builder.getUnitAttr());
    ViewChain chain(operand.get());
    for (GatherOp gather : found->gathers) {
      Value source = ViewChain(gather.getInput()).base;
      if (found->ops.contains(source.getDefiningOp()))
        continue;
      Order order = orderOf(source);
      if (chain.base == gather && source == gather.getInput() && constantOf(source) &&
          !settled.contains(source) && order.size() > 2) {
        order = rowMajor(std::ssize(order));
        std::optional<Strided> view = chain.follow(
            dense(gather.getType().getShape(), rowMajor(gather.getType().getRank())), facts);
        if (view && !need.accepts(*view))
          std::swap(order.back(), order[order.size() - 2]);
      }
      store(source, order);
    }
    return true;
  }

  /// A scale for each channel, as in squeeze-and-excite, would otherwise be a pass of its own over
  /// a tensor that is stored anyway.
  bool markPrologue(OpOperand &operand, const Need &need) {
    auto conv = dyn_cast<ConvOp>(operand.getOwner());
    ElementwiseOp scaled = definedBy(operand.get(), ScalarFn::Mul);
    if (!conv || operand.getOperandNumber() != 0 || !scaled || !scaled->hasOneUse() ||
        !sym::product(typeOf(conv.getWeight()).getShape().drop_front(2)).is(1))
      return false;
    // Scaling its factors slows a product down. With many results for each element, that costs more
    // than the pass and its launch.
    constexpr int64_t kResultsWorthAPass = 160, kProductsWorthALaunch = 180'000'000;
    if (estimates.of(conv.getType().getDim(1)) - kResultsWorthAPass >
        kProductsWorthALaunch / std::max<int64_t>(estimates.elements(scaled), 1))
      return false;
    Value data = leadingOperand(scaled), scale = beforeBroadcast(otherOperand(scaled, data));
    if (constantOf(scale) || !sym::product(typeOf(scale).getShape().drop_front(2)).is(1) ||
        estimates.elements(scale) == estimates.elements(data) || !storeBase(ViewChain(data), need))
      return false;
    Value base = ViewChain(scale).base;
    store(base, orderOf(base));
    scaled->setAttr(kPrologueAttr, builder.getUnitAttr());
    return true;
  }

  void storeCopy(OpOperand &operand, const Need &need) {
    Value value = operand.get();
    Operation *producer = value.getDefiningOp();
    bool isOutput = isa<func::ReturnOp>(operand.getOwner());
    Value &copy = copies[{value, builder.getDenseI64ArrayAttr(need.best)}];
    if (!copy || isOutput) {
      builder.setInsertionPointAfterValue(value);
      if (constantOf(value) && !isOutput)
        copy = builder.clone(*producer)->getResult(0);
      else
        copy = builder.create<ElementwiseOp>(builder.getUnknownLoc(), value.getType(),
                                             ScalarFn::Cast, value);
      store(copy, need.best);
    }
    operand.set(copy);
  }

  /// A scatter writes only its updates, if nothing else reads what they replace.
  void replaceInput(OpOperand &output, const Alias &alias) {
    Value input = function.getArgument(alias.input);
    shared.insert(&output);
    if (output.get() == input)
      return;
    auto scatter = output.get().getDefiningOp<ScatterOp>();
    if (scatter && scatter.getInput() == input && input.hasOneUse() &&
        !typeOf(scatter.getUpdates()).getNumElements().is(0)) {
      scatter->setAttr(kUpdatesInputAttr, builder.getUnitAttr());
    } else {
      Need need = needOfOutput(output.get(), facts);
      // The first copy may still read the input. The second only moves it over the input.
      storeCopy(output, need);
      storeCopy(output, need);
      output.get().getDefiningOp()->setAttr(kWritesBackAttr, builder.getUnitAttr());
    }
    output.get().getDefiningOp()->setAttr(kOutputAttr, builder.getI64IntegerAttr(alias.output));
    store(output.get(), rowMajor(typeOf(input).getRank()));
  }

  void appendToInput(OpOperand &output, const Alias &alias) {
    Operation *producer = output.get().getDefiningOp();
    Order order = rowMajor(typeOf(output.get()).getRank());
    if (!isa_and_nonnull<ConcatOp, ElementwiseOp>(producer) || producer->hasAttr(kOutputAttr))
      storeCopy(output, needOfOutput(output.get(), facts));
    store(output.get(), order);
    shared.insert(&output);
    producer = output.get().getDefiningOp();
    producer->setAttr(kOutputAttr, builder.getI64IntegerAttr(alias.output));

    Shape room(typeOf(output.get()).getShape()), firstNew(room.size(), 0);
    firstNew[alias.axis] = typeOf(function.getArgument(alias.input)).getDim(alias.axis);
    producer->setAttr(kNewFromAttr, ExprsAttr::get(builder.getContext(), firstNew));
    if (alias.capacity.is(0))
      return;
    room[alias.axis] = alias.capacity;
    producer->setAttr(kRoomAttr, ExprsAttr::get(builder.getContext(), room));
    function.setArgAttr(alias.input, kRoomAttr, producer->getAttr(kRoomAttr));
  }

  void placeOutput(OpOperand &output) {
    Need need = needOfOutput(output.get(), facts);
    ViewChain chain(output.get());
    Operation *producer = chain.base.getDefiningOp();
    bool isWhole = llvm::all_of(chain.views, llvm::IsaPred<ReshapeOp, TransposeOp>);
    if (!producer || isa<ConstantOp>(producer) || producer->hasAttr(kOutputAttr) || !isWhole ||
        !storeBase(chain, need)) {
      storeCopy(output, need);
      producer = output.get().getDefiningOp();
    }
    producer->setAttr(kOutputAttr, builder.getI64IntegerAttr(output.getOperandNumber()));
  }

  func::FuncOp function;
  sym::Analyzer facts;
  Estimates estimates;
  OpBuilder builder;
  /// Something relies on their order.
  DenseSet<Value> settled;
  DenseSet<OpOperand *> shared;
  DenseMap<std::pair<Value, Attribute>, Value> copies;
};

} // namespace
} // namespace onnxc::layout

std::unique_ptr<Pass> onnxc::createAssignLayoutsPass() {
  return createRewritePass("assign-layouts", "Choose the order of each stored tensor's axes",
                           [](Rewriter &r) { layout::LayoutAssigner(r.function()).run(); });
}
