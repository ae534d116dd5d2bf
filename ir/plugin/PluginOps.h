#pragma once

#include "ir/kernel/KernelOps.h"

#include "ir/plugin/PluginOpsDialect.h.inc"
#define GET_OP_CLASSES
#include "ir/plugin/PluginOpsOps.h.inc"

namespace onnxc::plugin {

/// On a loop.kernel: the text that defines its intrinsic, and the operator's name.
constexpr llvm::StringLiteral kSourceAttr = "plugin.source", kLabelAttr = "plugin.label";

/// Null for a generated kernel.
LaunchOp launchOf(kernel::DefOp def);

} // namespace onnxc::plugin
