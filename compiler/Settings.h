// The options, checked and in the form that the passes take.
#pragma once

#include "compiler/Options.h"
#include "passes/Passes.h"
#include "schedules/Scheduler.h"

namespace onnxc {

struct Settings {
  /// The error is a whole message about wrong usage.
  static llvm::Expected<Settings> from(const CompileOptions &options);

  std::vector<Target> targets;
  GraphOptions graph;
  /// With no target yet.
  LibraryOptions library;
  FusionOptions fusion;
  /// Null for the standard ones.
  const schedules::RuleSet *scheduleRules = nullptr;
};

} // namespace onnxc
