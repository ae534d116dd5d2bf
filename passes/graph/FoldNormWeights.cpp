// (rmsnorm(x) * gain) @ w  ->  (rmsnorm(x) * usual) @ (gain / usual * w)
//
// It leaves the bare norm that `move-norms` can take past the product, and so applies only where
// that may pay. `usual` is a power of two near the gains, so the weights stay as far from being
// subnormal. It comes before narrowing, so that they are rounded once. A weight that is shared
// stays, as do those that must remain free for a refit, and gains of 0, which a refit cannot undo.
#include "ir/graph/Weights.h"
#include "passes/graph/Decisions.h"
#include "passes/graph/Estimates.h"
#include "passes/graph/FloatRange.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"
#include "passes/graph/RmsNorms.h"

#include <cmath>

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

Constant converted(const Constant &constant, Type element) {
  return constant.elementType() == element
             ? constant
             : Constant::elementwise(ScalarFn::Cast, element, constant);
}

/// A multiplication by one constant for each element of a row.
struct Gain {
  static std::optional<Gain> after(Value value, const Rewriter &r) {
    while (changesFloatType(soleUser(value)))
      value = soleUser(value)->getResult(0);
    Operation *op = soleUser(value);
    if (!applies(op, {ScalarFn::Mul}))
      return std::nullopt;
    TensorType type = typeOf(value);
    Value values = channelValues(otherOperand(op, value), type.getRank() - 1, r);
    std::optional<Constant> known = values ? constantOf(values) : std::nullopt;
    std::optional<int64_t> length = type.getDim(-1).constant();
    if (!known || !length || isOpaque(*known))
      return std::nullopt;
    Constant column = known->reshaped({known->size(), 1}).broadcast({*length, 1});
    return Gain{op, converted(column, Float32Type::get(op->getContext()))};
  }

  /// The power of two nearest to the median. Nothing if one is 0, huge or not finite.
  std::optional<double> usual() const {
    constexpr double kLimit = 1e6;
    std::vector<double> sizes = untraced(values).floats();
    for (double &size : sizes)
      size = std::abs(size);
    if (!llvm::all_of(sizes, [](double size) { return size >= 1 / kLimit && size <= kLimit; }))
      return std::nullopt;
    assume(values, {Assumption::Kind::Finite});
    assume(values, {Assumption::Kind::Each, 1 / kLimit, kLimit});
    llvm::sort(sizes);
    return std::exp2(std::round(std::log2(sizes[sizes.size() / 2])));
  }

  Operation *op;
  /// In f32, as a column.
  Constant values;
};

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

  void fold(RmsNorm norm) {
    std::optional<Gain> gain = Gain::after(norm.op, r);
    if (!gain)
      return;
    SmallVector<MatmulOp> layers = layersAfter(norm, gain->op->getResult(0));
    std::optional<double> usual = !layers.empty() && mayPay(layers) ? gain->usual() : std::nullopt;
    if (!usual)
      return;
    Type f32 = gain->values.elementType();
    Constant factors = Constant::elementwise(
        ScalarFn::Div, f32, {gain->values, Constant::ofFloats(f32, gain->values.shape(), *usual)});
    if (!llvm::all_of(layers, [&](MatmulOp layer) { return canScale(layer, factors); }))
      return;

    graph::Builder &b = r.at(gain->op, {norm.op});
    Tensor scale = b.atLeastF32(b.tensor(norm.scale)), x = b.atLeastF32(b.tensor(norm.x));
    Tensor normed = norm.op.getFn() == ScalarFn::Mul ? x * (scale * *usual) : x / (scale / *usual);
    r.replace(gain->op, b.convert(normed, typeOf(gain->op->getResult(0)).getElementType()));
    for (MatmulOp layer : layers) {
      Operation *old = layer.getRhs().getDefiningOp();
      Constant weight = *constantOf(layer.getRhs());
      Constant scaled = Constant::elementwise(
          ScalarFn::Mul, f32, {converted(weight, f32), factors.broadcast(weight.shape())});
      r.replace(old, r.at(old).constant(converted(scaled, weight.elementType())));
    }
  }

private:
  /// A decoder's rows are few in some of its variants. The parts of a model must all fold alike, or
  /// a weight would be stored twice.
  bool mayPay(ArrayRef<MatmulOp> layers) const {
    MatmulOp first = layers.front();
    if (!isNarrowFloat(storedType(first)))
      return false;
    if (isPart || (isDecoder && !first.getType().getDim(0).constant()))
      return isDecoder;
    return isWorthMovingPast(layers, estimates);
  }

  Type storedType(MatmulOp layer) const {
    Type own = layer.getType().getElementType();
    return own.isF32() && narrow ? narrow : own;
  }

  bool canScale(MatmulOp layer, const Constant &factors) const {
    Constant weight = *constantOf(layer.getRhs());
    return !deciding.contains(layer) && !isOpaque(weight) &&
           usesOfSource.lookup(sourceOf(weight)) == 1 &&
           holdsScaledTerms(weight, factors, storedType(layer));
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
  return createRewritePass("fold-norm-weights", "Fold an RMSNorm's gain into the products after it",
                           [=](Rewriter &r) {
                             Folder folder(r, options);
                             for (Operation *op : r.ops())
                               if (std::optional<RmsNorm> norm = RmsNorm::match(op))
                                 folder.fold(*norm);
                           });
}

} // namespace onnxc
