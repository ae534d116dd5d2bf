#include "passes/fusion/Rounding.h"

#include "passes/graph/Match.h"
#include "passes/layout/Marks.h"

using namespace mlir;

namespace onnxc::fusion {
using namespace graph;

llvm::DenseSet<Value> findValuesToRound(ArrayRef<std::unique_ptr<Group>> groups) {
  // Values that end up rounded, each with whether anyone could tell.
  SmallVector<std::pair<Value, bool>> pending;
  auto addIfNarrow = [&](Value value, bool isSeen) {
    if (isNarrowFloat(typeOf(value).getElementType()))
      pending.emplace_back(value, isSeen);
  };
  for (const std::unique_ptr<Group> &group : groups) {
    for (const Group::Store &store : group->stores)
      addIfNarrow(store.element->value,
                  llvm::any_of(store.element->value.getUsers(),
                               [&](Operation *user) { return group->ops.contains(user); }));
    for (Operation *op : group->ops)
      if (isComparison(op) || roundsToInteger(op))
        for (Value operand : op->getOperands())
          addIfNarrow(operand, /*isSeen=*/true);
  }

  // What is selected from a value shows that value's elements rounded.
  llvm::DenseSet<Value> rounded, visited[2];
  while (!pending.empty()) {
    auto [value, isSeen] = pending.pop_back_val();
    Type element = typeOf(value).getElementType();
    if (!isa<FloatType>(element) || splatOf(value) || !visited[isSeen].insert(value).second)
      continue;
    if (isSeen && isNarrowFloat(element))
      rounded.insert(value);
    if (Operation *op = value.getDefiningOp(); op && selectsElements(op))
      for (Value operand : op->getOperands())
        pending.emplace_back(operand, isSeen || !operand.hasOneUse());
  }
  return rounded;
}

static bool addsOne(Operation *op) {
  return applies(op, {ScalarFn::Add}) &&
         llvm::any_of(op->getOperands(), [](Value each) { return splatValue(each) == 1; });
}

/// Whether the model's own types hide what the approximate functions lose. Only erf and tanh lose
/// more than the last digits of an f32.
static bool roundsToNarrowAnyway(const Group &group) {
  auto isNarrow = [](Value value) { return isNarrowFloat(typeOf(value).getElementType()); };
  auto isHidden = [&](Operation *op) {
    // Near 0 the fast erf has few right digits, which do not count beside a GELU's 1.
    if (applies(op, {ScalarFn::Erf}) && !llvm::all_of(op->getUsers(), addsOne))
      return false;
    return !applies(op, {ScalarFn::Erf, ScalarFn::Tanh}) || isNarrow(op->getResult(0));
  };
  // The patches of a narrow image are wide only until they are merged.
  auto endsNarrow = [&](const Group::Store &store) {
    Operation *op = store.target.getDefiningOp();
    return isNarrow(op && op->hasAttr(layout::kPoolsPatchAttr) ? group.base : store.target);
  };
  return llvm::all_of(group.stores, endsNarrow) && llvm::all_of(group.ops, isHidden);
}

llvm::DenseSet<const Group *> findExactGroups(ArrayRef<std::unique_ptr<Group>> groups,
                                              const llvm::DenseSet<Value> &deciding,
                                              bool isNarrowed) {
  using enum ScalarFn;
  DenseMap<Operation *, SmallVector<const Group *>> groupsOf;
  llvm::SetVector<const Group *> exact;
  for (const std::unique_ptr<Group> &group : groups) {
    if (!isNarrowed && !roundsToNarrowAnyway(*group))
      exact.insert(group.get());
    for (Operation *op : group->ops) {
      if (auto apply = dyn_cast<ElementwiseOp>(op);
          apply && hasApproximateForm(apply.getFn()) &&
          isa<FloatType>(typeOf(op->getResult(0)).getElementType()))
        groupsOf[op].push_back(group.get());
      if (applies(op, {Div, Sqrt, Rsqrt}) && deciding.contains(op->getResult(0)))
        exact.insert(group.get());
    }
  }
  for (size_t next = 0; next < exact.size(); ++next)
    for (Operation *op : exact[next]->ops)
      exact.insert_range(std::exchange(groupsOf[op], {}));
  return {exact.begin(), exact.end()};
}

} // namespace onnxc::fusion
