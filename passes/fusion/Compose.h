// What each primitive reads for one element of its result: its index map.
#pragma once

#include "passes/fusion/Group.h"

namespace onnxc::fusion {

/// Makes the element a computed one, and adds the elements that it needs to its group. They are
/// passed to `need`, still undecided. A reduction walks its row at `row`, if that is given: the
/// index into its input, made of axes that the group has already.
void compose(Element &element, const Estimates &estimates, llvm::function_ref<void(Element &)> need,
             const std::optional<Shape> &row = std::nullopt);

} // namespace onnxc::fusion
