// Replaces what is computed from constants alone with a constant. A large one stays pending, so
// folding a transpose or a scale into a weight costs nothing until model.bin is written.
//
// What would take more room than its sources is left to run: a broadcast stays a broadcast of the
// smallest constant, and a dequantized weight or a large mask stays an op. So do positions and
// their multiples, which a kernel has for free, a scalar that a convert would round, and whatever
// takes too long to evaluate.
#include "ir/graph/Weights.h"
#include "ir/interpreter/KnownValues.h"
#include "ir/routine/RoutineOps.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

namespace {

/// A constant of this size is stored whatever it is made of.
constexpr double kFreeBytes = 1 << 20;
/// A product takes its weights and their zero points as codes, so they stay packed unless it has no
/// more weights than this.
constexpr int64_t kTinyWeight = 256;
/// Padding one channel to eight must fold.
constexpr double kMaxPadGrowth = 16;

double bytesOf(const Constant &constant) {
  return static_cast<double>(constant.size()) *
         static_cast<double>(byteWidth(constant.elementType()));
}

/// A kernel can use the unrounded value, and passes recognize it.
bool isRoundedScalar(Operation *op, const Constant &value) {
  std::optional<Constant> exact = splatOf(op->getResult(0));
  return exact && value.size() > 0 && exact->elementType() != value.elementType() &&
         std::abs(exact->floatAt(0) - value.floatAt(0)) > 0;
}

/// Exporters compare positions in ways that always hold, and spread the result over a whole mask.
Constant withoutEqualFlags(const Constant &flags) {
  constexpr int64_t kMostFlags = 1 << 17;
  std::optional<double> only =
      flags.elementType().isInteger(1) && flags.size() > 1 && flags.size() <= kMostFlags
          ? knownOnlyValue(flags)
          : std::nullopt;
  SmallVector<int64_t> ones(flags.shape().size(), 1);
  return only ? Constant::ofFloats(flags.elementType(), ones, *only) : flags;
}

/// By how much the op may outgrow its operands, and still count as the same weight.
double allowedGrowth(Operation *op) {
  if (isa<PadOp>(op))
    return kMaxPadGrowth;
  auto cast = dyn_cast<ElementwiseOp>(op);
  if (!cast || cast.getFn() != ScalarFn::Cast)
    return 1;
  // A model that stores its weights narrow and computes wide would else cast them at every run.
  Type from = typeOf(op->getOperand(0)).getElementType();
  Type to = cast.getType().getElementType();
  return isa<FloatType>(from) && isa<FloatType>(to) ? 4 : 1;
}

bool isTiny(Value weight) {
  std::optional<int64_t> count = typeOf(beforeBroadcast(weight)).getNumElements().constant();
  return count && *count <= kTinyWeight;
}

class Folding {
public:
  explicit Folding(Rewriter &rewriter) : rewriter(rewriter) {}

  void run() {
    SmallVector<Operation *> ops = rewriter.ops();
    for (Operation *op : ops)
      if (isa<MatmulOp, ConvOp>(op) && !codesOf(op) && !isTiny(op->getOperand(1)))
        unpacking.insert_range(unpackingOps(op->getOperand(1)));
    for (Operation *op : ops)
      if (isa<GraphDialect, routine::RoutineDialect>(op->getDialect()))
        consider(op);
    // From the last, so that the ops within a folded chain are unused by the time they are reached.
    for (Operation *op : llvm::reverse(ops))
      if (auto found = foldable.find(op); found != foldable.end() && !op->use_empty())
        replace(op, found->second);
  }

private:
  void consider(Operation *op) {
    std::optional<Constant> value = known.compactOf(op->getResult(0));
    if (!value)
      return;
    value = withoutEqualFlags(*value);
    double sources = op->getNumOperands() == 0 ? bytesOf(*value) : 0;
    for (Value operand : op->getOperands())
      sources += budgets.lookup(operand.getDefiningOp());
    double budget = budgets[op] =
        std::min(sources * allowedGrowth(op), std::max(sources, bytesOf(*value)));
    if (quantizesConstant(op))
      budgets[op] = bytesOf(*value);
    double free = unpacking.contains(op) && !value->isSplat() ? 0 : kFreeBytes;
    if (bytesOf(*value) <= std::max(budget, free) && !isPositions(op) &&
        !isRoundedScalar(op, *value))
      foldable[op] = *value;
  }

  void replace(Operation *op, const Constant &value) {
    Value source = isa<BroadcastOp>(op) ? op->getOperand(0) : op->getResult(0);
    if (constantOf(source) == value)
      return;
    llvm::SetVector<Operation *> folded;
    folded.insert(op);
    for (size_t i = 0; i < folded.size(); ++i)
      for (Value operand : folded[i]->getOperands())
        if (operand.hasOneUse())
          folded.insert(operand.getDefiningOp());
    graph::Builder &b = rewriter.at(op, folded.getArrayRef().drop_front());
    rewriter.replace(op, b.broadcast(b.constant(value), typeOf(op->getResult(0)).getShape()));
  }

  Rewriter &rewriter;
  KnownValues known;
  DenseSet<Operation *> unpacking;
  /// How many bytes each known op's result may take.
  DenseMap<Operation *, double> budgets;
  DenseMap<Operation *, Constant> foldable;
};

} // namespace

std::unique_ptr<Pass> createFoldConstantsPass() {
  return createRewritePass("fold-constants", "Evaluate what depends only on constants",
                           [](Rewriter &rewriter) { Folding(rewriter).run(); });
}

} // namespace onnxc
