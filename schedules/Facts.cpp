#include "schedules/Facts.h"

#include "ir/graph/DeviceSizes.h"

namespace onnxc::schedules {

Facts::Facts(const Kernel &kernel) : kernel(&kernel), known(analyzerForSizes(kernel.def())) {}

Facts::Facts(const Kernel &kernel, std::vector<sym::Cond> refused) : Facts(kernel) {
  this->refused = std::move(refused);
}

Facts Facts::forTypicalSizes(const Kernel &kernel) {
  Facts facts(kernel, {});
  facts.onlyTypical = true;
  return facts;
}

bool Facts::expect(const sym::Cond &cond) {
  return cond.evaluate(kernel->typicalSizes()) == true ? hope(cond) : canProve(cond);
}

bool Facts::hope(const sym::Cond &cond) {
  if (canProve(cond))
    return true;
  std::optional<bool> usually = cond.evaluate(kernel->typicalSizes());
  if (!refused || !usually.has_value() || (onlyTypical && !*usually) ||
      llvm::is_contained(*refused, cond) || canProve(!cond) ||
      sym::intersect(cond.symbols(), graph::sizesOnDevice(kernel->def())))
    return false;
  guardBy(cond);
  return true;
}

void Facts::guardBy(const sym::Cond &cond) {
  conditions.push_back(cond);
  known.assume(cond);
}

sym::Cond Facts::guard() const {
  sym::Cond all;
  for (const sym::Cond &cond : conditions)
    all = all && cond;
  return all;
}

} // namespace onnxc::schedules
