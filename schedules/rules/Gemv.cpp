// A matrix times one vector, with the matrix in either layout and any work before and after.
#include "schedules/rules/MatrixVector.h"
#include "schedules/rules/Rules.h"

namespace onnxc::schedules {

Decision scheduleGemv(Schedule &s) {
  std::optional<MatrixVector> product = MatrixVector::match(s);
  if (!product)
    return {s.failure()};
  for (unsigned axis : product->batch.members()) {
    // An empty batch launches nothing, so it may come along.
    sym::Expr extent = s.axes().extent(axis);
    bool isUsuallySmall = s.typical(s.axes().extent(product->batch)) <= kMaxGemvRows;
    if (!(isUsuallySmall ? s.facts().hope(extent <= 1) : s.facts().canProve(extent <= 1)))
      return decline("cannot prove that {} is 1, the number of vectors", extent);
  }
  product->schedule(s);
  return accept();
}

} // namespace onnxc::schedules
