// Decides which values are stored, and by which kernel.
#pragma once

#include "passes/fusion/Group.h"

namespace onnxc::fusion {

/// The groups, in an order in which they can run. The function has its layouts. Each library call
/// gets a group that computes the same, from ops that this adds before the call.
std::vector<std::unique_ptr<Group>> partition(mlir::func::FuncOp function, sym::Analyzer &facts,
                                              const Estimates &estimates);

} // namespace onnxc::fusion
