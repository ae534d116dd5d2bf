// What a schedule may rely on: what can be proved, and what it is guarded by.
#pragma once

#include "schedules/Kernel.h"

namespace onnxc::schedules {

/// A condition on the sizes that cannot be proved may become part of the schedule's guard. The
/// rules then run again with that condition refused, to find the next alternative.
class Facts {
public:
  /// Only what can be proved.
  explicit Facts(const Kernel &kernel);
  /// Allows guards, other than these.
  Facts(const Kernel &kernel, std::vector<sym::Cond> refused);
  /// Allows only guards that hold for the typical sizes, which are those being tuned for.
  static Facts forTypicalSizes(const Kernel &kernel);
  /// The same, for the same kernel.def at other typical sizes.
  Facts about(const Kernel &other) const {
    Facts facts = *this;
    facts.kernel = &other;
    return facts;
  }

  /// The same, but this may not become a guard.
  Facts refusing(const sym::Cond &cond) const {
    Facts facts = *this;
    if (facts.refused)
      facts.refused->push_back(cond);
    return facts;
  }

  /// Never adds a guard.
  bool canProve(const sym::Cond &cond) const { return known.canProve(cond); }
  /// Proves it, or guards by it if it holds for the typical sizes.
  bool expect(const sym::Cond &cond);
  /// Proves it, or guards by it if it may hold at all: for a case that is common whatever the
  /// typical sizes, as a batch of one is.
  bool hope(const sym::Cond &cond);
  /// Guards by it in any case.
  void guardBy(const sym::Cond &cond);

  const sym::Analyzer &analyzer() const { return known; }
  llvm::ArrayRef<sym::Cond> guards() const { return conditions; }
  sym::Cond guard() const;

private:
  const Kernel *kernel;
  sym::Analyzer known;
  std::optional<std::vector<sym::Cond>> refused;
  std::vector<sym::Cond> conditions;
  bool onlyTypical = false;
};

} // namespace onnxc::schedules
