// Stores f32 tensors as f16 or bf16, for `--precision` and `--io`.
//
// Kernels compute in f32 whatever the types say, and a Convert need not round, so a type matters
// only where a tensor is stored. Values at risk keep f32, and an op that reads one is written in
// f32 and converts its result. Scalars keep f32 behind a Convert. Huge masks stay finite.
#include "passes/Passes.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"
#include "passes/graph/ValuesAtRisk.h"

#include <cmath>

using namespace mlir;

namespace onnxc {
using namespace graph;

static Type elementOf(Value value) { return typeOf(value).getElementType(); }

static void setElement(Value value, Type element) {
  value.setType(graph::TensorType::get(typeOf(value).getShape(), element));
}

static Type typeFor(Narrowing narrowing, MLIRContext *context) {
  return narrowing == Narrowing::F16 ? Type(Float16Type::get(context)) : BFloat16Type::get(context);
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

// A mask of -3e38 would round to -inf, and turn a fully masked row into NaN.
static void keepMasksFinite(Type narrow, Rewriter &r) {
  // Leaves room to add several masks and the scores.
  double lowest = -std::ldexp(1.0, std::ilogb(largestFinite(narrow)) - 1);
  for (Value source : findMaskSources(r.function())) {
    std::optional<Constant> constant = constantOf(source);
    auto isHuge = [&](double x) { return std::isfinite(x) && x < lowest; };
    if (constant && llvm::none_of(constant->isSplat() && constant->size() > 0
                                      ? std::vector{constant->floatAt(0)}
                                      : constant->floats(),
                                  isHuge))
      continue;
    interpose(source, r, [&](Tensor x) {
      graph::Builder &b = x.builder();
      if (!constant)
        return b.select(b.equal(x, -INFINITY), x, b.max(x, lowest));
      std::vector<double> values = constant->isSplat() ? std::vector{lowest} : constant->floats();
      std::ranges::replace_if(values, isHuge, lowest);
      return b.constant(Constant::ofFloats(x.elementType(), constant->shape(), values));
    });
  }
  r.removeDeadOps();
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
    if (op->getNumResults() != 1 || op->getNumRegions() != 0 || isa<ScatterOp>(op))
      return true;
    return atRisk.contains(op->getResult(0)) ||
           (!isContraction(op) &&
            llvm::any_of(op->getOperands(), [&](Value v) { return atRisk.contains(v); }));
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
      op->setOperand(index, as(isWide ? wide : narrow, op->getOperand(index), op));
    if (op->getNumResults() != 1 || op->getNumRegions() != 0)
      return;
    Value result = op->getResult(0);
    if (elementOf(result) != wide || atRisk.contains(result))
      return;
    if (!isWide)
      return setElement(result, narrow);
    interpose(result, r, [&](Tensor x) { return x.builder().convert(x, narrow); });
  }

  Type narrow, wide;
  Rewriter &r;
  llvm::DenseSet<Value> atRisk;
};

} // namespace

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
}

std::unique_ptr<Pass> createNarrowPrecisionPass(const GraphOptions &options) {
  return createRewritePass("narrow-precision", "Store f32 tensors as f16 or bf16",
                           [=](Rewriter &r) {
                             MLIRContext *context = r.function().getContext();
                             r.removeDeadOps();
                             if (options.precision != Narrowing::None) {
                               Type narrow = typeFor(options.precision, context);
                               keepMasksFinite(narrow, r);
                               Narrower(narrow, options.keepF32, r).run();
                             }
                             if (options.io != Narrowing::None)
                               narrowSignature(typeFor(options.io, context), r);
                           });
}

} // namespace onnxc
