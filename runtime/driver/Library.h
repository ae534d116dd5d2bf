// What the executor and the tuner ask of cuDNN and cuBLASLt. Failures are thrown.
#pragma once

#include "runtime/executor/Frame.h"
#include "runtime/executor/Problem.h"

#include <cuda.h>

namespace onnxc::cuda {

/// One way to compute a problem, in numbers that only this version of the library understands.
using Tactic = std::vector<int64_t>;

/// A problem made ready to run. It must not outlive its library.
class Plan {
public:
  virtual ~Plan() = default;
  virtual void enqueue(const runtime::Addresses &addresses, std::byte *workspace,
                       CUstream stream) const = 0;

  Tactic tactic;
  uint64_t workspaceBytes = 0;
};

/// A handle of a library, for one thread at a time.
class Library {
public:
  virtual ~Library() = default;

  virtual int64_t version() const = 0;

  /// The heuristics' first choice that builds, among the tactics that keep the model's precision,
  /// keep NaN and infinity, and give the same bits in every run.
  virtual std::unique_ptr<Plan> buildDefault(const runtime::Problem &problem,
                                             uint64_t workspaceLimit) = 0;
  virtual std::unique_ptr<Plan> build(const runtime::Problem &problem, const Tactic &tactic,
                                      uint64_t workspaceLimit) = 0;

  /// Such tactics for a tuner to try, the most promising first.
  virtual std::vector<Tactic> candidates(const runtime::Problem &problem,
                                         uint64_t workspaceLimit) = 0;
};

} // namespace onnxc::cuda
