// One value, one rounding: every reader of a tensor sees the same bits.
//
// A kernel computes in f32, and rounds to f16 or bf16 when it stores. So a reader that computes a
// value again would see more digits than one that loads it, or that loads its maximum.
#pragma once

#include "passes/fusion/Group.h"

namespace onnxc::fusion {

/// The narrow values that a kernel must round as soon as it has computed them: those that someone
/// else sees rounded, and those whose last digit decides a comparison or an integer.
llvm::DenseSet<mlir::Value> findValuesToRound(llvm::ArrayRef<std::unique_ptr<Group>> groups);

/// The groups that may not use approximate functions. An approximate 49 / 49 is below 1, so no
/// quotient among `deciding` is approximate; and a value is the same in each group that computes
/// it. Unless the user asked for a narrow precision, a group must also store only narrow floats.
llvm::DenseSet<const Group *> findExactGroups(llvm::ArrayRef<std::unique_ptr<Group>> groups,
                                              const llvm::DenseSet<mlir::Value> &deciding,
                                              bool isNarrowed);

} // namespace onnxc::fusion
