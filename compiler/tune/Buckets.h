// A model's dynamic dimensions as a tuning spec.
#pragma once

#include "compiler/tune/Profiles.h"
#include "ir/kernel/KernelOps.h"

namespace onnxc::tune {

class Buckets {
public:
  Buckets(mlir::func::FuncOp function, const Warn &warn);

  struct Profile {
    Shapes shapes;
    /// Of all the function's symbols.
    sym::Valuation sizes;
  };
  /// Those that meet the model's requirements, the nearest to its typical sizes first.
  llvm::ArrayRef<Profile> profiles() const { return all; }

  /// The sizes at which the kernel runs as it was tuned for this profile.
  sym::Cond reachOf(const Profile &profile, kernel::DefOp def) const;

private:
  /// For each symbol, the values that it has in some profile.
  std::map<std::string, std::vector<int64_t>, std::less<>> values;
  std::vector<Profile> all;
};

} // namespace onnxc::tune
