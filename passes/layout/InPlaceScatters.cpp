#include "passes/layout/InPlaceScatters.h"

#include "passes/graph/Match.h"
#include "passes/layout/Strides.h"

using namespace mlir;

namespace onnxc::layout {
using namespace graph;

void updateScattersInPlace(func::FuncOp function) {
  for (ScatterOp scatter : function.getOps<ScatterOp>()) {
    Value source = scatter.getInput();
    while (source.hasOneUse() && source.getDefiningOp<ReshapeOp>())
      source = source.getDefiningOp<ReshapeOp>().getInput();
    Operation *producer = source.getDefiningOp();
    if (!producer || !source.hasOneUse() || isa<ConstantOp>(producer) || isView(producer) ||
        producer->hasAttr(kInPlaceAttr) || !llvm::is_sorted(orderOf(source)))
      continue;
    markStored(source, orderOf(source));
    scatter->setAttr(kUpdatesInputAttr, UnitAttr::get(function.getContext()));
  }
}

ScatterOp scatterHolding(Value value) {
  while (isa_and_present<ReshapeOp>(soleUser(value)))
    value = soleUser(value)->getResult(0);
  auto scatter = dyn_cast_if_present<ScatterOp>(soleUser(value));
  return scatter && scatter.getInput() == value && scatter->hasAttr(kUpdatesInputAttr) ? scatter
                                                                                       : nullptr;
}

} // namespace onnxc::layout
