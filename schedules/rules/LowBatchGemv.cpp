// A matrix times a few vectors. Each element of the matrix is still loaded only once.
#include "schedules/rules/MatrixVector.h"
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"

namespace onnxc::schedules {

/// A thread holds few rows of the matrix, and loads all the vectors for them. Tiles load them once.
static bool isForTensorCores(const Schedule &s, const MatrixVector &product) {
  auto dot = mlir::dyn_cast<kernel::DotOp>(s.kernel().reductions().front());
  const MemoryAccess &matrix = product.matrix.load;
  return dot && s.kernel().reductions().size() == 1 && s.target().hasWarpgroupMma() &&
         llvm::is_contained({Factors::F16, Factors::BF16}, dot.getFactors()) &&
         Kernel::loadOf(dot.getLhs()) && Kernel::loadOf(dot.getRhs()) && matrix.isWeight() &&
         !matrix.isIndirect() && !matrix.axes.intersects(product.batch) &&
         matrix.axes.contains(s.axes().parallel().members().back()) &&
         !product.matrix.runsAcrossResults(s) &&
         s.typical(s.axes().extent(product.batch)) > kMaxLowBatch / 2 &&
         s.typical(s.axes().extent(matrix.axes)) >= kLargeMatrix;
}

Decision scheduleLowBatchGemv(Schedule &s) {
  std::optional<MatrixVector> product = MatrixVector::match(s);
  if (!product)
    return {s.failure()};
  sym::Expr vectors = s.axes().extent(product->batch);
  // Every vector up to the bound costs arithmetic, whether it is there or not.
  int64_t bound = s.typical(vectors) <= kMaxLowBatch / 2 ? kMaxLowBatch / 2 : kMaxLowBatch;
  if (!s.facts().canProve(vectors <= kMaxLowBatch) && !s.facts().expect(vectors <= bound))
    return decline("cannot prove that {}, the number of vectors, is at most {}", vectors, bound);
  // A convolution to a few channels reads its input many times over, and waits for arithmetic.
  const MemoryAccess &matrix = product->matrix.load;
  auto dot = mlir::dyn_cast<kernel::DotOp>(s.kernel().reductions().front());
  if (dot && dot.getFactors() != Factors::Exact && vectors.is(kMaxLowBatch) &&
      s.typical(s.axes().extent(matrix.axes)) > 2 * s.typical(matrix.buffer.getNumElements()) &&
      !matrix.isWeight())
    return decline("the matrix is read in overlapping windows, which is work for tensor cores");
  if (isForTensorCores(s, *product))
    return decline("so many vectors would take longer to load than so large a matrix");
  product->schedule(s);
  return accept();
}

} // namespace onnxc::schedules
