// Stores f32 tensors as f16 or bf16, for `--precision` and `--io`.
//
// Kernels compute in f32 whatever the types say, and a Convert need not round, so a type matters
// only where a tensor is stored. Values at risk keep f32. An op that reads one which may not fit
// is written in f32, and converts its result. Scalars keep f32 behind a Convert. No value is
// changed.
#include "ir/plugin/PluginOps.h"
#include "ir/routine/RoutineOps.h"
#include "passes/Options.h"
#include "passes/graph/FloatRange.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"
#include "passes/graph/ValuesAtRisk.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

static Type elementOf(Value value) { return typeOf(value).getElementType(); }

static void setElement(Value value, Type element) {
  value.setType(graph::TensorType::get(typeOf(value).getShape(), element));
}

/// Builds directly after the definition of `value`.
static graph::Builder &after(Value value, Rewriter &r) {
  Operation *op = value.getDefiningOp();
  graph::Builder &b = r.at(op ? op->getNextNode() : &value.getParentBlock()->front());
  b.setLocation(value.getLoc());
  return b;
}

/// Gives the uses of `value` to what `build` makes of it.
static void interpose(Value value, Rewriter &r, llvm::function_ref<Tensor(Tensor)> build) {
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(value.getUses()));
  Value changed = build(after(value, r).tensor(value));
  for (OpOperand *use : uses)
    use->set(changed);
}

/// Constants and broadcasts are shared among nodes, and each user converts them as it needs.
static llvm::DenseSet<Value> f32ResultsOf(ArrayRef<std::string> nodes, Rewriter &r) {
  llvm::DenseSet<StringRef> names(nodes.begin(), nodes.end());
  llvm::DenseSet<Value> results;
  for (Operation *op : r.ops())
    if (op->getNumResults() == 1 && !isa<ConstantOp, BroadcastOp>(op) &&
        elementOf(op->getResult(0)).isF32() &&
        llvm::any_of(nodeNames(op->getLoc()), [&](StringRef name) { return names.contains(name); }))
      results.insert(op->getResult(0));
  return results;
}

namespace {

class Narrower {
public:
  Narrower(Type narrow, ArrayRef<std::string> keepF32, Rewriter &r)
      : narrow(narrow), wide(Float32Type::get(narrow.getContext())), r(r),
        atRisk(findValuesAtRisk(r.function(), narrow, f32ResultsOf(keepF32, r))) {}

  void run() {
    // Changing one op's types hides from the next which of its operands were f32.
    SmallVector<std::pair<Operation *, SmallVector<unsigned>>> work;
    for (Operation *op : r.ops()) {
      work.emplace_back(op, SmallVector<unsigned>());
      for (OpOperand &operand : op->getOpOperands())
        if (elementOf(operand.get()) == wide)
          work.back().second.push_back(operand.getOperandNumber());
    }
    for (auto &[op, operands] : work)
      if (!isa<ConstantOp>(op))
        rewrite(op, operands);
  }

private:
  bool computesWide(Operation *op) const {
    if (op->getNumResults() != 1 || op->getNumRegions() != 0 || isa<ScatterOp, plugin::CallOp>(op))
      return true;
    Value result = op->getResult(0);
    if (atRisk.kept.contains(result) || isContraction(op) || isa<routine::RecurrentOp>(op))
      return atRisk.kept.contains(result);
    // An op that gives no f32 has no type to lose by reading f32.
    const llvm::DenseSet<Value> &forcing = elementOf(result) == wide ? atRisk.unfit : atRisk.kept;
    return llvm::any_of(op->getOperands(), [&](Value v) { return forcing.contains(v); });
  }

  /// Attention adds its bias in f32, whatever the type of its products.
  bool readsWide(OpOperand &operand) const {
    auto attention = dyn_cast<AttentionOp>(operand.getOwner());
    return attention && operand.getOperandNumber() == 3 && atRisk.kept.contains(operand.get());
  }

  Value as(Type element, Value value, Operation *user) {
    graph::Builder &b = r.at(user);
    auto broadcast = value.getDefiningOp<BroadcastOp>();
    if (!broadcast || elementOf(value) == element)
      return b.convert(b.tensor(value), element);
    return b.broadcast(b.convert(b.tensor(broadcast.getInput()), element),
                       typeOf(value).getShape());
  }

  void rewrite(Operation *op, ArrayRef<unsigned> operands) {
    // A broadcast is never stored, so it keeps its input's type and each user converts that.
    if (isa<BroadcastOp>(op))
      return setElement(op->getResult(0), elementOf(op->getOperand(0)));
    bool isWide = computesWide(op);
    for (unsigned index : operands)
      op->setOperand(index, as(isWide || readsWide(op->getOpOperand(index)) ? wide : narrow,
                               op->getOperand(index), op));
    if (op->getNumResults() != 1 || op->getNumRegions() != 0)
      return;
    Value result = op->getResult(0);
    if (elementOf(result) != wide || atRisk.kept.contains(result))
      return;
    if (!isWide)
      return setElement(result, narrow);
    interpose(result, r, [&](Tensor x) { return x.builder().convert(x, narrow); });
  }

  Type narrow, wide;
  Rewriter &r;
  ValuesAtRisk atRisk;
};

} // namespace

/// A cache is updated in the type that it is kept in.
static void updateNarrowInputs(Rewriter &r) {
  for (ScatterOp op : llvm::to_vector(r.function().getOps<ScatterOp>())) {
    ElementwiseOp widened = definedBy(op.getInput(), ScalarFn::Convert);
    if (op.getCombiner() || !widened || !isa<BlockArgument>(widened.getOperand(0)))
      continue;
    graph::Builder &b = r.at(op);
    Tensor cache = b.tensor(widened.getOperand(0));
    Tensor updated = b.scatter(cache, b.tensor(op.getOffsets()),
                               b.convert(b.tensor(op.getUpdates()), cache.elementType()));
    Value(updated).getDefiningOp()->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    r.replace(op, b.convert(updated, elementOf(op)));
  }
}

static void narrowSignature(Type narrow, Rewriter &r) {
  Block &body = r.function().front();
  for (Value argument : body.getArguments()) {
    Type own = elementOf(argument);
    if (!own.isF32())
      continue;
    setElement(argument, narrow);
    interpose(argument, r, [&](Tensor x) { return x.builder().convert(x, own); });
  }
  for (OpOperand &result : body.getTerminator()->getOpOperands()) {
    if (!elementOf(result.get()).isF32())
      continue;
    graph::Builder &b = after(result.get(), r);
    result.set(b.convert(b.tensor(result.get()), narrow));
  }
  updateNarrowInputs(r);
}

std::unique_ptr<Pass> createNarrowPrecisionPass(const GraphOptions &options) {
  return createRewritePass("narrow-precision", "Store f32 tensors as f16 or bf16",
                           [=](Rewriter &r) {
                             MLIRContext *context = r.function().getContext();
                             r.removeDeadOps();
                             if (options.precision != Narrowing::None) {
                               Type narrow = typeFor(options.precision, context);
                               Narrower(narrow, options.keepF32, r).run();
                             }
                             if (options.io != Narrowing::None)
                               narrowSignature(typeFor(options.io, context), r);
                           });
}

} // namespace onnxc
