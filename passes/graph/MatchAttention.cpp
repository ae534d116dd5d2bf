// matmul(softmax(scale * matmul(q, k^T) + bias), v)  ->  attention(q, k, v, bias)
//
// Between the two matmuls may lie, in any order: constant scales, added or subtracted biases, masks
// that select a fill, changes of float type, and reshapes of the batch axes. A soft cap's tanh may
// come before any bias or mask. IsNaN and Where may follow the softmax. Attention whose scores or
// weights have another user stays. So does what the fused tensor-core kernel cannot take, as two
// products are then faster: f32, f64, and heads that are too wide or of unknown size. But not if
// its scores would take gigabytes, or it can skip most of a cache.
#include "passes/graph/Caches.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

#include <cfloat>

using namespace mlir;

namespace onnxc {
using namespace graph;

namespace {

class AttentionMatch {
public:
  AttentionMatch(MatmulOp output, Rewriter &r) : output(output), r(r) {}

  bool match() {
    Value scores = matchSoftmax(skipNanToZero(skipLayout(output.getLhs())));
    return scores && matchScores(scores, /*depth=*/0) && isSelfContained();
  }

  bool suitsTensorCores(bool narrowsF32) {
    constexpr int64_t kMaxHeadSize = 512;
    Type element = typeOf(output).getElementType();
    sym::Expr size = typeOf(product.getLhs()).getDim(-1), width = typeOf(output).getDim(-1);
    // The pieces of split f32 take four times the shared memory.
    auto isNarrowHead = [](const sym::Expr &features) {
      return (features % kChannelMultiple).is(0) && features.constant() <= kMaxHeadSize / 4;
    };
    bool isF32Fast = narrowsF32 || (isNarrowHead(size) && isNarrowHead(width));
    return (isNarrowFloat(element) || (isF32Fast && element.isF32())) &&
           typeOf(product.getLhs()).getDim(-1).constant().value_or(INT64_MAX) <= kMaxHeadSize &&
           typeOf(output).getDim(-1).constant();
  }

  bool hasHugeScores() {
    constexpr int64_t kMaxStoredScores = int64_t{1} << 29;
    return typeOf(product).getNumElements().evaluate(typicalSizes(r.function())) > kMaxStoredScores;
  }

  void rewrite() {
    Shape shape = chooseShape();
    SmallVector<Operation *> folded(inner.begin(), inner.end());
    llvm::sort(folded, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    graph::Builder &b = r.at(output, folded);
    auto withHeads = [&](Tensor x) { return b.regroup(x, 0, x.rank() - 2, {shape[0], shape[1]}); };
    Tensor key = b.swapAxes(withHeads(b.tensor(product.getRhs())), 2, 3);
    Tensor value = withHeads(b.tensor(output.getRhs()));
    Tensor query = withHeads(b.tensor(product.getLhs()));
    Tensor result = b.attention(query, key, value, buildScoring(b, shape));
    r.at(output);
    r.replace(output, b.reshape(result, typeOf(output).getShape()));
  }

private:
  /// An op that changes the scores, and its operand that holds them.
  struct Step {
    ElementwiseOp op;
    Value scores;
  };

  Scoring buildScoring(graph::Builder &b, ArrayRef<sym::Expr> shape) {
    // A mask that is added in f32 may not fit the type of the products.
    Type element = typeOf(product).getElementType();
    for (Step step : steps)
      if (Type own = typeOf(step.op).getElementType(); own != element)
        element = b.ops().getF32Type();
    auto operand = [&](Value x) { return b.reshape(b.tensor(x), shape); };
    auto asFloat = [&](Value x) { return b.convert(operand(x), element); };
    double scale = 1, cap = 0;
    Tensor bias, mask;
    for (auto [op, scores] : steps) {
      if (std::optional<double> factor = scaleOf(op, scores)) {
        (cap != 0 ? cap : scale) *= *factor;
        bias = bias ? bias * *factor : bias;
      } else if (op.getFn() == ScalarFn::Tanh) {
        cap = 1;
      } else if (op.getFn() != ScalarFn::Select) {
        Tensor term = asFloat(otherOperand(op, scores));
        bias = bias ? b.binary(op.getFn(), bias, term) : op.getFn() == ScalarFn::Sub ? -term : term;
      } else {
        bool keepsIfTrue = op.getOperand(1) == scores;
        Tensor keeps = keepsIfTrue ? operand(op.getOperand(0)) : ~operand(op.getOperand(0));
        bias = b.select(keeps, bias ? bias : b.scalar(0, element),
                        asFloat(op.getOperand(keepsIfTrue ? 2 : 1)));
        mask = mask ? mask & keeps : keeps;
      }
    }
    return {.scale = static_cast<float>(scale),
            .bias = bias,
            .mask = mask,
            .nanIsZero = nanIsZero,
            .cap = cap != 0 ? std::max(static_cast<float>(cap), FLT_TRUE_MIN) : 0};
  }

  ArrayRef<sym::Expr> matrixShape() { return typeOf(output.getLhs()).getShape().take_back(2); }

  /// Steps back over changes of float type and reshapes that keep each matrix whole.
  Value skipLayout(Value value) {
    for (Operation *op = value.getDefiningOp(); op; op = value.getDefiningOp()) {
      if (!changesFloatType(op) &&
          !(isa<ReshapeOp>(op) &&
            r.equal(typeOf(op->getOperand(0)).getShape().take_back(2), matrixShape())))
        break;
      inner.insert(op);
      value = op->getOperand(0);
    }
    return value;
  }

  Value skipNanToZero(Value value) {
    ElementwiseOp select = definedBy(value, ScalarFn::Select);
    ElementwiseOp isNan = select ? definedBy(select.getOperand(0), ScalarFn::IsNan) : nullptr;
    if (!isNan || splatValue(select.getOperand(1)) != 0 ||
        skipLayout(isNan.getOperand(0)) != skipLayout(select.getOperand(2)))
      return value;
    inner.insert_range(ArrayRef<Operation *>{select, isNan});
    nanIsZero = true;
    return skipLayout(select.getOperand(2));
  }

  /// Whether `value` is `x` reduced along its last axis.
  bool matchRowStatistic(Value value, Combiner combiner, Value x) {
    auto reduce = beforeBroadcast(value).getDefiningOp<ReduceOp>();
    if (!reduce || reduce.getCombiner() != combiner || skipLayout(reduce.getInput()) != x ||
        reduce.getAxes() != ArrayRef<int64_t>(typeOf(reduce).getRank() - 1))
      return false;
    inner.insert_range(ArrayRef<Operation *>{reduce, value.getDefiningOp()});
    return true;
  }

  /// The softmax's input, or null.
  Value matchSoftmax(Value value) {
    ElementwiseOp divide = definedBy(value, ScalarFn::Div);
    ElementwiseOp exp = divide ? definedBy(divide.getOperand(0), ScalarFn::Exp) : nullptr;
    ElementwiseOp subtract = exp ? definedBy(exp.getOperand(0), ScalarFn::Sub) : nullptr;
    if (!subtract)
      return nullptr;
    inner.insert_range(ArrayRef<Operation *>{divide, exp, subtract});
    Value scores = skipLayout(subtract.getOperand(0));
    bool matches = matchRowStatistic(divide.getOperand(1), Combiner::Add, exp) &&
                   matchRowStatistic(subtract.getOperand(1), Combiner::Max, scores);
    return matches ? scores : nullptr;
  }

  static bool canChangeScores(ElementwiseOp op, Value scores) {
    if (op.getFn() == ScalarFn::Select)
      return scores != op.getOperand(0);
    return applies(op, {ScalarFn::Add, ScalarFn::Tanh}) || scaleOf(op, scores) ||
           (op.getFn() == ScalarFn::Sub && scores == op.getOperand(0));
  }

  bool matchScores(Value value, int depth) {
    constexpr int kMaxSteps = 8;
    size_t before = inner.size();
    value = skipLayout(value);
    if (auto matmul = value.getDefiningOp<MatmulOp>()) {
      product = matmul;
      inner.insert(matmul);
      return true;
    }
    auto op = value.getDefiningOp<ElementwiseOp>();
    for (Value scores : op &&depth < kMaxSteps ? op.getInputs() : ValueRange()) {
      if (canChangeScores(op, scores) && matchScores(scores, depth + 1)) {
        inner.insert(op);
        steps.push_back({op, scores});
        return true;
      }
    }
    while (inner.size() > before)
      inner.pop_back();
    return false;
  }

  bool isSelfContained() {
    Type element = typeOf(output).getElementType();
    auto staysInside = [&](Operation *op) {
      return op->getBlock() == output->getBlock() &&
             llvm::all_of(op->getUsers(),
                          [&](Operation *user) { return user == output || inner.contains(user); });
    };
    // A score that is also an operand would have to be computed anyway.
    auto usesScoresOnce = [&](Step step) {
      return llvm::count_if(step.op.getInputs(),
                            [&](Value v) { return inner.contains(v.getDefiningOp()); }) == 1;
    };
    auto firstOther =
        llvm::find_if(steps, [](Step step) { return !scaleOf(step.op, step.scores); });
    auto isLateCap = [&](const Step &step) {
      return applies(step.op, {ScalarFn::Tanh}) && &step != firstOther;
    };
    return llvm::none_of(steps, isLateCap) && typeOf(product).getElementType() == element &&
           llvm::all_of(inner, staysInside) && llvm::all_of(steps, usesScoresOnce) &&
           !inner.contains(output.getRhs().getDefiningOp());
  }

  /// [batch, head, query, key], with the model's own split into batch and head where it has one,
  /// so that the reshapes cancel.
  Shape chooseShape() {
    SmallVector<Value> candidates{product};
    for (Operation *op : inner)
      candidates.push_back(op->getResult(0));
    if (auto reshape = product.getLhs().getDefiningOp<ReshapeOp>())
      candidates.push_back(reshape.getInput());
    ArrayRef<sym::Expr> batch = typeOf(product).getShape().drop_back(2);
    sym::Expr first = batch.size() > 1 ? batch.front() : 1;
    Shape shape{first, sym::product(batch.drop_front(batch.size() > 1))};
    for (Value candidate : llvm::reverse(candidates)) {
      ArrayRef<sym::Expr> own = typeOf(candidate).getShape();
      if (own.size() == 4 && r.equal(own[0] * own[1], sym::product(batch)))
        shape = {own[0], own[1]};
    }
    llvm::append_range(shape, matrixShape());
    return shape;
  }

  MatmulOp output, product;
  Rewriter &r;
  /// From the first matmul up to but not including the second.
  llvm::SetVector<Operation *> inner;
  /// In the order in which they apply.
  SmallVector<Step> steps;
  bool nanIsZero = false;
};

} // namespace

std::unique_ptr<Pass> createMatchAttentionPass(bool narrowsF32) {
  return createRewritePass(
      "match-attention", "Make spelled-out attention one op", [=](Rewriter &r) {
        r.applyUntilStable([=](Operation *op, Rewriter &r) {
          auto matmul = dyn_cast<MatmulOp>(op);
          if (!matmul)
            return false;
          AttentionMatch attention(matmul, r);
          if (!attention.match() || !(attention.suitsTensorCores(narrowsF32) ||
                                      attention.hasHugeScores() || isUpdatedCache(matmul.getRhs())))
            return false;
          attention.rewrite();
          return true;
        });
      });
}

} // namespace onnxc
