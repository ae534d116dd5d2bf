#include "passes/graph/ValuesAtRisk.h"

#include "ir/graph/Weights.h"
#include "ir/plugin/PluginOps.h"
#include "ir/routine/RoutineOps.h"
#include "passes/graph/Decisions.h"
#include "passes/graph/FloatRange.h"
#include "passes/graph/Gains.h"
#include "passes/graph/Match.h"
#include "passes/graph/WeightOps.h"

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

/// A larger table is a layer's weights.
constexpr int64_t kMaxExactTable = 4096;
/// Beside a mask's fill or an offset of this size, f16 has few digits left for an ordinary value.
constexpr double kLarge = 256;

bool isF32(Value value) { return typeOf(value).getElementType().isF32(); }

/// The f32 constant that `value` repeats or is.
std::optional<Constant> constantBehind(Value value) {
  return isF32(value) ? floatsBehind(value) : std::nullopt;
}

bool isSum(Operation *op) { return isa<ReduceOp>(op) && !selectsElements(op); }

bool isLayer(Operation *op) { return isContraction(op) || isa<routine::RecurrentOp>(op); }

/// Whether a huge operand may give a huge result.
bool carriesMagnitude(Operation *op) {
  using enum ScalarFn;
  return selectsElements(op) || isa<ReduceOp, PoolOp, ScatterOp, routine::ScanOp>(op) ||
         applies(op, {Add, Sub, Mul, Div});
}

/// The scores, if `op` is the exp(scores - max(scores)) of a softmax.
Value softmaxScores(Operation *op) {
  ElementwiseOp subtract =
      applies(op, {ScalarFn::Exp}) ? definedBy(op->getOperand(0), ScalarFn::Sub) : nullptr;
  auto max = subtract ? beforeBroadcast(subtract.getOperand(1)).getDefiningOp<ReduceOp>() : nullptr;
  return max && max.getCombiner() == Combiner::Max ? subtract.getOperand(0) : nullptr;
}

class Analysis {
public:
  Analysis(func::FuncOp function, Type narrow) : function(function), narrow(narrow), gains(narrow) {
    for (Operation &op : function.front())
      if (op.getNumResults() == 1)
        ops.push_back(&op);
  }

  ValuesAtRisk run(const llvm::DenseSet<Value> &given) {
    keepDigitsOfExactValues();
    deciding = findDecidingValues(function);
    for (Value value : deciding)
      if (isF32(value))
        risks.kept.insert(value);
    findMasks();
    risks.unfit = masks;
    risks.unfit.insert_range(given);
    risks.kept.insert_range(risks.unfit);
    for (Operation *op : ops)
      if (isF32(op->getResult(0)))
        visit(op);
    keepRequantizers();
    return std::move(risks);
  }

private:
  void markUnfit(Value value) {
    risks.kept.insert(value);
    risks.unfit.insert(value);
  }

  /// Arithmetic on the inputs, and what leads to an angle or an integer, has all its digits until
  /// it meets a layer. What follows one has lost them already, and is too large to keep in f32.
  void keepDigitsOfExactValues() {
    // Integers that are a layer's values, and no indices.
    llvm::DenseSet<Value> coded;
    for (Operation *op : ops) {
      std::optional<Constant> table =
          isa<GatherOp>(op) ? constantOf(op->getOperand(0)) : std::nullopt;
      if (isLayer(op) || isa<plugin::ResultOp>(op) || (table && table->size() > kMaxExactTable) ||
          llvm::any_of(op->getOperands(), [&](Value v) {
            return (isa<FloatType>(typeOf(v).getElementType()) || coded.contains(v)) &&
                   afterLayer.contains(v);
          }))
        afterLayer.insert(op->getResult(0));
      if (codesOf(op) || applies(op, {ScalarFn::Saturate, ScalarFn::ToE4M3}) ||
          (isa<IntegerType>(typeOf(op->getResult(0)).getElementType()) &&
           llvm::any_of(op->getOperands(), [&](Value v) { return coded.contains(v); })))
        coded.insert(op->getResult(0));
    }
    auto keepIfExact = [&](Value value) {
      if (isF32(value) && !afterLayer.contains(value))
        risks.kept.insert(value);
    };
    for (Operation *op : llvm::reverse(ops)) {
      Value result = op->getResult(0);
      if (isa<ElementwiseOp>(op) && !selectsElements(op) && unpackingOps(result).empty())
        keepIfExact(result);
      using enum ScalarFn;
      if (risks.kept.contains(result) || roundsToInteger(op) || applies(op, {Sin, Cos, Tan}))
        llvm::for_each(op->getOperands(), keepIfExact);
    }
  }

  /// What lies between a product of codes and the next quantizer is never stored, and a rounded
  /// bias there would change codes.
  void keepRequantizers() {
    llvm::DenseSet<Value> epilogue;
    for (Operation *op : ops)
      if (codesOf(op) ||
          (isa<ElementwiseOp>(op) && byteWidth(typeOf(op->getResult(0)).getElementType()) > 1 &&
           llvm::any_of(op->getOperands(), [&](Value v) { return epilogue.contains(v); })))
        epilogue.insert(op->getResult(0));
    llvm::DenseSet<Operation *> quantizing;
    for (Operation *op : llvm::reverse(ops)) {
      if (applies(op, {ScalarFn::Saturate, ScalarFn::ToE4M3})) {
        quantizing.insert(op);
      } else if (Value result = op->getResult(0);
                 isF32(result) && epilogue.contains(result) &&
                 llvm::all_of(op->getUsers(),
                              [&](Operation *user) { return quantizing.contains(user); })) {
        quantizing.insert(op);
        risks.kept.insert(result);
      }
    }
  }

  /// On the way to a softmax, an input or a large constant may be a mask, which hides the scores
  /// that it is added to.
  void findMasks() {
    llvm::SetVector<Value> reached;
    for (Operation *op : ops) {
      auto attention = dyn_cast<AttentionOp>(op);
      if (Value scores = attention ? attention.getBias() : softmaxScores(op))
        reached.insert(scores);
    }
    for (size_t next = 0; next < reached.size(); ++next)
      if (Operation *op = reached[next].getDefiningOp(); op && carriesMagnitude(op))
        reached.insert_range(llvm::make_filter_range(op->getOperands(), isF32));
    for (Value value : reached) {
      std::optional<Constant> constant = constantOf(value);
      if (isF32(value) &&
          (isa<BlockArgument>(value) || (constant && !isLargestWithin(*constant, 0, kLarge))))
        masks.insert(value);
    }
    for (Operation *op : ops)
      if (reached.contains(op->getResult(0)) && carriesMagnitude(op) &&
          llvm::any_of(op->getOperands(), [&](Value v) { return masks.contains(v); }))
        masks.insert(op->getResult(0));
  }

  /// Whether narrowing a constant operand would change the op's result by more than rounding.
  bool hasUnfitConstant(Operation *op) const {
    ValueRange operands = op->getOperands();
    return llvm::any_of(isa<AttentionOp>(op) ? operands.take_front(3) : operands, [&](Value v) {
      std::optional<Constant> constant = constantBehind(v);
      return constant && !fits(*constant, op);
    });
  }

  /// Whether a product's quantized or gathered weight would lose digits or overflow.
  bool hasUnfitWeight(Operation *op) const {
    if (!isa<MatmulOp, ConvOp>(op) || codesOf(op))
      return false;
    WeightSources sources = WeightSources::of(op->getOperand(1));
    bool eachCounts = sources.areScales && isa<MatmulOp>(op);
    return llvm::any_of(sources.constants, [&](const Constant &source) {
      return !sources.fits(source, narrow) || (eachCounts && !holdsEachScale(source, narrow));
    });
  }

  /// An f32 product gains nothing if its weight is made in the narrow type.
  void keepWeightOf(Operation *product) {
    for (Operation *op : WeightOps::of(product->getOperand(1), /*anyIndices=*/true).ops)
      if (isF32(op->getResult(0)))
        risks.kept.insert(op->getResult(0));
  }

  bool fits(const Constant &constant, Operation *user) const {
    if (isLayer(user) || isa<GatherOp>(user))
      return holdsTerms(constant, narrow);
    bool adds = applies(user, {ScalarFn::Add, ScalarFn::Sub});
    if (adds && !isLargestWithin(constant, 0, kLarge))
      return false;
    // An epsilon has one sign. What has both is learned, and its tiny elements mean nothing.
    return holdsEachOf(constant, narrow, /*sparesSigned=*/adds || isa<ConcatOp>(user));
  }

  /// Whether the result may be as large as a constant beyond the narrow range, such as a fill.
  bool mayBeHuge(Operation *op) const {
    using enum ScalarFn;
    return carriesMagnitude(op) && llvm::any_of(op->getOpOperands(), [&](OpOperand &operand) {
             std::optional<Constant> constant = splatOf(operand.get());
             bool isDivisor = applies(op, {Div}) && operand.getOperandNumber() == 1;
             bool onlyClips = constant && applies(op, {constant->floatAt(0) < 0 ? Max : Min});
             return huge.contains(operand.get()) && !isDivisor && !onlyClips;
           });
  }

  /// Whether the op's result may not fit whatever its operands are.
  static bool startsRisk(Operation *op) {
    if (applies(op, {ScalarFn::Cast})) {
      Type source = typeOf(op->getOperand(0)).getElementType();
      return source.isF64() || (isa<IntegerType>(source) && source.getIntOrFloatBitWidth() > 8);
    }
    if (isa<plugin::ResultOp>(op))
      return true;
    // A square overflows f16 from 256 on.
    if (applies(op, {ScalarFn::Mul}) && op->getOperand(0) == op->getOperand(1) &&
        llvm::any_of(op->getUsers(), isSum))
      return true;
    // Statistics are few, and scales are made of them. Long sums outgrow their terms.
    return isa<ReduceOp, routine::ScanOp, routine::FftOp>(op);
  }

  bool inherits(Operation *op, const llvm::DenseSet<Value> &from) const {
    using enum ScalarFn;
    auto varying = llvm::make_filter_range(op->getOperands(), [](Value v) {
      return isF32(v) && !splatOf(v) && !isConstant(beforeBroadcast(v));
    });
    return !isLayer(op) && !applies(op, {Sin, Cos, Tanh, Sigmoid}) && !varying.empty() &&
           llvm::all_of(varying, [&](Value v) { return from.contains(v); });
  }

  void visit(Operation *op) {
    Value result = op->getResult(0);
    if (auto constant = dyn_cast<ConstantOp>(op)) {
      // The contraction that takes a weight judges it.
      if (!llvm::all_of(op->getUsers(), isContraction) &&
          !isLargestWithin(constant.getValue(), 0, largestFinite(narrow)))
        huge.insert(result);
      return;
    }
    if (mayBeHuge(op))
      huge.insert(result);
    if (isa<BroadcastOp>(op) && constantBehind(result))
      return;
    // Its gain says whether the scale brings a sum of codes back into range.
    bool rescales = applies(op, {ScalarFn::Mul}) && isSumOfCodes(op->getOperand(0));
    bool isUnfit = !rescales && inherits(op, risks.unfit);
    bool isWeightUnfit = hasUnfitWeight(op);
    if (isWeightUnfit)
      keepWeightOf(op);
    if (gains.visit(op, afterLayer.contains(result) && !isUnfit) || isUnfit ||
        huge.contains(result) || startsRisk(op) || isWeightUnfit ||
        (!rescales && hasUnfitConstant(op)))
      markUnfit(result);
    if (inherits(op, deciding)) {
      deciding.insert(result);
      risks.kept.insert(result);
    }
  }

  func::FuncOp function;
  Type narrow;
  SmallVector<Operation *> ops;
  llvm::DenseSet<Value> afterLayer, deciding, masks, huge;
  Gains gains;
  ValuesAtRisk risks;
};

} // namespace

ValuesAtRisk findValuesAtRisk(func::FuncOp function, Type narrow,
                              const llvm::DenseSet<Value> &given) {
  return Analysis(function, narrow).run(given);
}

} // namespace onnxc
