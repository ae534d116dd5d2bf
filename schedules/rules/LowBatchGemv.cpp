// A matrix times a few vectors. Each element of the matrix is still loaded only once.
#include "schedules/rules/MatrixVector.h"
#include "schedules/rules/Rules.h"

namespace onnxc::schedules {

Decision scheduleLowBatchGemv(Schedule &s) {
  std::optional<MatrixVector> product = MatrixVector::match(s);
  if (!product)
    return {s.failure()};
  sym::Expr vectors = s.axes().extent(product->batch);
  if (!requireLowBatch(s, vectors))
    return {s.failure()};
  // A convolution to a few channels reads its input many times over, and waits for arithmetic.
  const MemoryAccess &matrix = product->matrix.load;
  auto dot = mlir::dyn_cast<kernel::DotOp>(s.kernel().reductions().front());
  if (dot && dot.getFactors() != Factors::Exact && vectors.is(kMaxGemvRows) &&
      s.typical(s.axes().extent(matrix.axes)) > 2 * s.typical(matrix.buffer.getNumElements()) &&
      !matrix.isWeight())
    return decline("the matrix is read in overlapping windows, which is work for tensor cores");
  if (product->isForTiles(s))
    return decline("so many vectors would take longer to load than so large a matrix");
  product->schedule(s);
  return accept();
}

} // namespace onnxc::schedules
