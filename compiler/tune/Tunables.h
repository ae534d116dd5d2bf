// What can be tuned in a program, and how the choices in a timing cache enter it.
#pragma once

#include "compiler/program/Program.h"
#include "compiler/tune/Buckets.h"
#include "compiler/tune/TimingCache.h"

namespace onnxc::tune {

/// The steps that make the same call, at the sizes of one bucket.
struct Tunable {
  TimingCache::Key key;
  kernel::DefOp def;
  /// By position in the plan.
  std::vector<size_t> steps;
  /// In `Buckets::profiles`.
  size_t profile;
  sym::Cond reach;

  bool callsLibrary() const { return key.call != "kernel"; }
};

/// Those of the first profile come first.
std::vector<Tunable> findTunables(const Program &program, const Buckets &buckets);

/// Gives library calls their tactics, and returns the entries of a schedule file for the kernels.
/// Entries that no longer fit are left out, with a warning.
std::string applyChoices(Program &program, llvm::ArrayRef<Tunable> tunables,
                         const TimingCache &cache, const Warn &warn);

} // namespace onnxc::tune
