#include "passes/fusion/EarlyReads.h"

using namespace mlir;

namespace onnxc::fusion {

std::vector<bool> EarlyReads::findComplete(const Step &step) const {
  std::vector<bool> complete(steps.size());
  sym::Analyzer launched = facts.assuming(step.points > 0);
  for (size_t before : step.needed)
    if (launched.canProve(steps[before].points > 0))
      for (size_t earlier : steps[before].needed)
        complete[earlier] = true;
  for (size_t number = steps.size(); number-- > 0;)
    if (complete[number])
      for (size_t earlier : steps[number].needed)
        complete[earlier] = true;
  return complete;
}

bool EarlyReads::add(const Group &group, EmittedKernel &kernel) {
  Step step = {graph::typeOf(group.base).getNumElements()};
  for (Value buffer : kernel.reads)
    step.needed.append(writers.lookup(buffer));

  auto attention = dyn_cast_or_null<graph::AttentionOp>(group.anchor);
  bool startsAlong = false;
  if (attention && estimates.hasFewRows(attention) && !step.needed.empty()) {
    std::vector<bool> complete = findComplete(step);
    for (auto [buffer, argument] : llvm::zip(kernel.reads, kernel.def->getBody()->getArguments())) {
      auto type = cast<kernel::BufferType>(argument.getType());
      if (attention.getLengths() && writers.contains(buffer) &&
          llvm::all_of(writers.at(buffer), [&](size_t writer) { return complete[writer]; }))
        argument.setType(kernel::BufferType::get(type.getContext(), Access::Weight,
                                                 type.getElementType(), type.getNumElements()));
    }
    size_t last = *llvm::max_element(step.needed);
    std::vector<bool> before = findComplete(steps[last]);
    startsAlong = llvm::all_of(step.needed, [&](size_t each) {
      return each == last || before[each] || !complete[each] || !attention.getLengths();
    });
  }
  for (Value buffer : kernel.writes)
    writers[buffer].push_back(steps.size());
  steps.push_back(std::move(step));
  return startsAlong;
}

} // namespace onnxc::fusion
