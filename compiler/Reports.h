// A model's programs for one target, as text for people.
#pragma once

#include "compiler/Options.h"
#include "compiler/program/Compiled.h"

namespace onnxc {

/// Whether the kernel does so much arithmetic that it should have had tensor cores, and has none.
bool isHeavyScalarWork(plan::StepOp step, const schedules::Scheduled &kernel);

class Report {
public:
  Report(const Compiled &model, size_t target);

  /// A schedule file with an entry for each kernel.
  std::string schedules() const;
  std::string cuda() const;
  /// A line for each step: what it calls, and for which ONNX nodes.
  std::string calls() const;
  /// A screen at most: the calls by kind, waits, scalar code, large buffers, and what to try.
  std::string summary(const CompileOptions &options) const;
  /// For each ONNX node: the call that it ended in, what took it, and what declined and why.
  std::string explanation() const;

private:
  const std::optional<Flow> &flow;
  const std::vector<std::string> &variants;
  std::vector<const Program *> programs;
  /// Numbered through all segments.
  std::vector<std::pair<plan::StepOp, const Program *>> steps;
};

} // namespace onnxc
