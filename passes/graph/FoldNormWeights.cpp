// (norm(x) * gain + shift) @ w + bias  ->  norm(x) @ (gain * w) + (shift @ w + bias)
//
// It leaves the bare norm that `move-norms` can take past the product, and so applies only where
// that pays. It comes before narrowing, so that the weights are rounded once. A weight that is
// shared stays, as do those that must remain free for a refit, and gains of 0, which a refit could
// not undo.
#include "ir/graph/Weights.h"
#include "passes/graph/Decisions.h"
#include "passes/graph/Estimates.h"
#include "passes/graph/FloatRange.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"
#include "passes/graph/RowNorms.h"

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

/// An op with one constant for each element of a row.
struct Step {
  Value result;
  /// In f32, as a column.
  Constant values;
};

Constant converted(const Constant &constant, Type element) {
  return constant.elementType() == element
             ? constant
             : Constant::elementwise(ScalarFn::Cast, element, constant);
}

Value afterConverts(Value value) {
  while (changesFloatType(soleUser(value)))
    value = soleUser(value)->getResult(0);
  return value;
}

std::optional<Step> stepAfter(Value before, ScalarFn fn, const Rewriter &r) {
  Value value = afterConverts(before);
  Operation *op = soleUser(value);
  TensorType type = typeOf(value);
  Value values =
      applies(op, {fn}) ? channelValues(otherOperand(op, value), type.getRank() - 1, r) : Value();
  std::optional<Constant> known = values ? constantOf(values) : std::nullopt;
  std::optional<int64_t> length = type.getDim(-1).constant();
  if (!known || !length || isOpaque(*known))
    return std::nullopt;
  Constant column = known->reshaped({known->size(), 1}).broadcast({*length, 1});
  return Step{op->getResult(0), converted(column, Float32Type::get(op->getContext()))};
}

class Folder {
public:
  Folder(Rewriter &r, const GraphOptions &options)
      : r(r), estimates(r.function()),
        narrow(typeFor(options.precision, r.function().getContext())), isPart(options.isPart),
        isDecoder(!Sizes::of(r.function()).aliases.empty()),
        deciding(findDecidingValues(r.function())) {
    for (ConstantOp op : r.function().getOps<ConstantOp>())
      usesOfSource[sourceOf(op.getValue())] += op->getResult(0).getNumUses();
  }

  void fold(const RowNorm &norm) {
    ElementwiseOp bare = norm.op;
    std::optional<Step> gain = stepAfter(bare, ScalarFn::Mul, r);
    if (!gain)
      return;
    std::optional<Step> shift = stepAfter(gain->result, ScalarFn::Add, r);
    SmallVector<MatmulOp> layers = layersOf((shift ? shift : gain)->result);
    if (!canMovePast(norm, layers) || !mayPay(layers) || !areOrdinary(gain->values) ||
        (shift && !isLargestWithin(shift->values, 0, kLimit)) ||
        !llvm::all_of(layers, [&](MatmulOp layer) { return canScale(layer, gain->values); }))
      return;
    graph::Builder &b = r.at(layers.front(), {gain->result.getDefiningOp(),
                                              shift ? shift->result.getDefiningOp() : nullptr});
    TensorType type = typeOf(layers.front().getLhs());
    Value rows = b.reshape(b.convert(b.tensor(bare), type.getElementType()), type.getShape());
    for (MatmulOp layer : layers)
      foldInto(layer, rows, gain->values, shift);
  }

private:
  static constexpr double kLimit = 1e6;

  /// A decoder's rows are few in some of its variants. The parts of a model must all fold alike, or
  /// a weight would be stored twice.
  bool mayPay(ArrayRef<MatmulOp> layers) const {
    if (isPart || (isDecoder && !MatmulOp(layers.front()).getType().getDim(0).constant()))
      return isDecoder;
    return isWorthMovingPast(layers, estimates);
  }

  static bool areOrdinary(const Constant &gains) {
    if (!llvm::all_of(untraced(gains).floats(),
                      [](double x) { return std::abs(x) >= 1 / kLimit && std::abs(x) <= kLimit; }))
      return false;
    assume(gains, {Assumption::Kind::Finite});
    assume(gains, {Assumption::Kind::Each, 1 / kLimit, kLimit});
    return true;
  }

  bool canScale(MatmulOp layer, const Constant &gains) const {
    Constant weight = *constantOf(layer.getRhs());
    Type element = weight.elementType().isF32() && narrow ? narrow : weight.elementType();
    return isNarrowFloat(element) && !deciding.contains(layer) && !isOpaque(weight) &&
           usesOfSource.lookup(sourceOf(weight)) == 1 && holdsScaledTerms(weight, gains, element);
  }

  void foldInto(MatmulOp layer, Value rows, const Constant &gains,
                const std::optional<Step> &shift) {
    Constant weight = *constantOf(layer.getRhs());
    Type own = weight.elementType(), f32 = gains.elementType();
    auto times = [&](const Constant &column) {
      return Constant::elementwise(ScalarFn::Mul, f32,
                                   {converted(weight, f32), column.broadcast(weight.shape())});
    };
    Biased biased = withConstantBias(layer, r);
    if (!shift || !biased.bias || !constantOf(biased.bias))
      biased = {layer};
    Operation *last = biased.result().getDefiningOp();
    graph::Builder &b = r.at(last, {layer});
    Tensor result = b.matmul(b.tensor(rows), b.constant(converted(times(gains), own)));
    if (shift) {
      Tensor added = b.constant(summed(times(shift->values), 0, f32));
      if (biased.bias)
        added = added + b.convert(b.tensor(biased.bias), f32);
      result = result + b.cast(added, own);
    }
    r.replace(last, result);
  }

  Rewriter &r;
  Estimates estimates;
  Type narrow;
  bool isPart, isDecoder;
  llvm::DenseSet<Value> deciding;
  DenseMap<uint64_t, unsigned> usesOfSource;
};

} // namespace

std::unique_ptr<Pass> createFoldNormWeightsPass(const GraphOptions &options) {
  return createRewritePass(
      "fold-norm-weights", "Fold a norm's gain and shift into the products after it",
      [=](Rewriter &r) {
        Folder folder(r, options);
        for (Operation *op : r.ops())
          if (std::optional<RowNorm> norm = op->use_empty() ? std::nullopt : RowNorm::match(op))
            folder.fold(*norm);
      });
}

} // namespace onnxc
