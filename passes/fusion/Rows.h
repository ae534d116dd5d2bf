// Whether a reduction can run within the kernel that uses its result.
#pragma once

#include "passes/fusion/Group.h"

namespace onnxc::fusion {

/// Whether a kernel could take the reduction, and then walk each row again.
bool canShareRows(graph::ReduceOp reduce, const Estimates &estimates);

/// Whether a kernel that needs one of the reduction's results at `index` could compute it there:
/// once for each row, or again in each block of a matmul with few rows.
bool canHostRow(const Element &element, Exprs index, graph::ReduceOp reduce,
                const Estimates &estimates);

/// For an element of the reduction's result: the index into its input along axes of the group that
/// walk the row already, if there are any. Using them lets a schedule read the row once.
std::optional<Shape> walkedRow(const Element &element, graph::ReduceOp reduce);

} // namespace onnxc::fusion
