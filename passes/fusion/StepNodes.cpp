#include "passes/fusion/StepNodes.h"

#include "passes/layout/Strides.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace onnxc::fusion {

bool StepNodes::isPassive(Operation *op) const {
  return layout::isView(op) || op->getNumOperands() == 0 || withoutData.contains(op);
}

StepNodes::StepNodes(func::FuncOp function) {
  llvm::StringSet<> working;
  for (Operation &op : function.front().without_terminator()) {
    auto hasNoData = [&](Value value) { return withoutData.contains(value.getDefiningOp()); };
    if (graph::splatOf(op.getResult(0)) ||
        (!isa<graph::ConstantOp>(op) && llvm::all_of(op.getOperands(), hasNoData)))
      withoutData.insert(&op);
    if (!isPassive(&op))
      working.insert_range(graph::nodeNames(op.getLoc()));
  }
  for (Operation &op : function.front().without_terminator())
    if (isPassive(&op))
      passiveNodes[&op] = llvm::filter_to_vector(
          graph::nodeNames(op.getLoc()), [&](StringRef name) { return !working.contains(name); });
}

/// Adds the users that only say where the value goes. Returns whether it is an output.
static bool addPlacingUsers(Value value, SmallVectorImpl<Operation *> &ops) {
  bool isOutput = false;
  for (Operation *user : value.getUsers()) {
    isOutput |= isa<func::ReturnOp>(user);
    bool isInPlace = user->hasAttr(layout::kInPlaceAttr);
    if (!isInPlace && !layout::isView(user))
      continue;
    bool leadsToOutput = addPlacingUsers(user->getResult(0), ops);
    if (isInPlace || leadsToOutput)
      ops.push_back(user);
    isOutput |= leadsToOutput;
  }
  return isOutput;
}

Location StepNodes::of(const Group &group) const {
  SmallVector<Operation *> ops(llvm::reverse(group.ops));
  for (const Group::Store &store : group.stores)
    addPlacingUsers(store.target, ops);
  MLIRContext *context = group.base.getContext();
  SmallVector<Location> names;
  for (Operation *op : ops)
    for (StringRef name :
         passiveNodes.contains(op) ? passiveNodes.at(op) : graph::nodeNames(op->getLoc()))
      names.push_back(NameLoc::get(StringAttr::get(context, name)));
  return FusedLoc::get(context, names);
}

} // namespace onnxc::fusion
