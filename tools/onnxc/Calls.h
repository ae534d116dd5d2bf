// The calls of a model.bin for one target, through all of its segments.
#pragma once

#include "runtime/format/Model.h"

#include <memory>

namespace onnxc::cli {

struct Call {
  const format::ProgramT &program;
  const format::StepT &step;
  /// Its segment's typical sizes.
  std::shared_ptr<const std::vector<int64_t>> sizes;
  /// Among format::partsOf.
  size_t part;

  const format::CallUnion &first() const { return step.alternatives.front()->call; }
  std::string rule() const { return first().AsKernelCall() ? first().AsKernelCall()->rule : ""; }
};

std::vector<Call> callsOf(const format::ModelT &model, size_t program);

/// The calls' dependencies as SVG. `microseconds` is empty, or has each call's time.
std::string drawCalls(std::span<const Call> calls, std::span<const double> microseconds);

} // namespace onnxc::cli
