#include "schedules/tiles/lowering/LiveBatches.h"

using namespace mlir;

namespace onnxc::schedules {

std::optional<sym::Expr> readLiveBatches(const Emitter &e) {
  ArrayRef<kernel::StoreOp> stores = e.b.kernel.stores();
  kernel::StoreOp store = stores.front();
  if (e.program.batch.size() != 1 || stores.size() != 1 || store.getSubscripts().size() != 1)
    return std::nullopt;
  Value count = store.getSubscripts().front();
  auto subscript = count.getDefiningOp<kernel::SubscriptOp>();
  if (!e.axes.of(count).empty() ||
      store.getMask() != (e.axes.symbol(e.program.batch.members().front()) < subscript.getSymbol()))
    return std::nullopt;
  e.b.wait();
  Evaluator values(e.b);
  values.pin(subscript);
  return min(values.here(subscript.getSymbol()), e.coverage.batches);
}

} // namespace onnxc::schedules
