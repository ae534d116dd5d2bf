// x * (codes * scales)  ->  (x * (codes * (scales / factors))) * factors
//
// Tensor cores take a widened weight in the narrow type, where a column of tiny scales would be
// subnormal. Its factor is a power of two that makes it just normal, so its sums stay small. The
// other columns' factor is 1, and a weight without such a column stays as it is. So does one that
// is tiny throughout. That is multiplied in f32, as one with tiny blocks in an ordinary column is:
// a factor for those could make the column's sums overflow.
#include "ir/graph/Weights.h"
#include "passes/graph/FloatRange.h"
#include "passes/graph/Match.h"
#include "passes/graph/WeightOps.h"
#include "passes/quantization/Passes.h"

#include <numbers>

using namespace mlir;

namespace onnxc {
using namespace graph;

static Constant withNumber(ScalarFn fn, const Constant &x, double number) {
  Type element = x.elementType();
  return Constant::elementwise(fn, element, {x, Constant::ofFloats(element, x.shape(), number)});
}

/// For each magnitude, the largest power of two up to 1 that leaves it normal when it divides it.
static Constant factorsFor(const Constant &magnitudes, Type narrow) {
  using enum ScalarFn;
  Type f64 = magnitudes.elementType();
  auto all = [&](double number) { return Constant::ofFloats(f64, magnitudes.shape(), number); };
  Constant share = withNumber(Div, magnitudes, smallestNormal(narrow));
  Constant bits = withNumber(Div, Constant::elementwise(Log, f64, share), std::numbers::ln2);
  Constant power =
      Constant::elementwise(Pow, f64, {all(2), Constant::elementwise(Floor, f64, bits)});
  return Constant::elementwise(Select, f64, {areSubnormal(magnitudes, narrow), power, all(1)});
}

static void raiseScales(MatmulOp op, Type narrow, Rewriter &r) {
  SmallVector<Operation *> chain = fromScalesByColumn(op);
  if (chain.empty() || codesOf(op) || !op.getType().getElementType().isF32())
    return;
  Constant scales = *constantOf(beforeBroadcast(chain.front()->getOperand(1)));
  Type f32 = scales.elementType(), f64 = Float64Type::get(op.getContext());
  Constant means =
      withNumber(ScalarFn::Div, summed(Constant::elementwise(ScalarFn::Abs, f32, scales), 1, f64),
                 static_cast<double>(scales.shape()[1]));
  if (!hasSubnormal(means, narrow) || !holdsScales(scales, narrow))
    return;

  Constant factors = Constant::elementwise(ScalarFn::Cast, f32, factorsFor(means, narrow));
  graph::Builder &b = r.at(op, chain);
  Value weight = b.tensor(chain.front()->getOperand(0)) *
                 b.constant(Constant::elementwise(ScalarFn::Div, f32,
                                                  {scales, factors.broadcast(scales.shape())}));
  for (Operation *view : llvm::drop_begin(chain)) {
    Operation *copy = b.ops().clone(*view);
    copy->setOperand(0, std::exchange(weight, copy->getResult(0)));
  }
  r.replace(op, b.matmul(b.tensor(op.getLhs()), b.tensor(weight)) *
                    b.constant(factors.reshaped({factors.size()})));
}

std::unique_ptr<Pass> createRaiseScalesPass(const GraphOptions &options) {
  return createRewritePass("raise-scales", "Take tiny factors out of quantized weights' columns",
                           [precision = options.precision](Rewriter &r) {
                             // bf16 has the range of f32.
                             if (precision != Narrowing::F16)
                               return;
                             for (Operation *op : r.ops())
                               if (auto matmul = dyn_cast<MatmulOp>(op))
                                 raiseScales(matmul, typeFor(precision, op->getContext()), r);
                           });
}

} // namespace onnxc
