// A step's attention updates its cache itself. It reads the old rows from the input, computes the
// new one where it comes to it, and stores that on the side.
#pragma once

#include "passes/fusion/Group.h"

namespace onnxc::fusion {

/// Whether the one element that is needed of the scatter is such an attention's key or value.
bool canUpdateInAttention(graph::ScatterOp op, const Element &element, const Estimates &estimates);

/// Computes that element, and adds the store to its group. The elements that these need are passed
/// to `need`.
void updateInAttention(Element &element, llvm::function_ref<void(Element &)> need);

} // namespace onnxc::fusion
