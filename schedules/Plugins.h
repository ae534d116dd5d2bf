#pragma once

#include "ir/plugin/PluginOps.h"
#include "schedules/Scheduler.h"

namespace onnxc::schedules {

/// A loop.kernel whose threads call the plugin's function. It fails, with a diagnostic, if the
/// target has too little shared memory.
mlir::FailureOr<std::vector<Scheduled>> wrapPlugin(plugin::LaunchOp launch, const Target &target,
                                                   mlir::OpBuilder &builder);

} // namespace onnxc::schedules
