// A dot product with 4-bit weights, whose scale and zero point hold for a whole vector of them:
//
//   sum of x * (code - zero) * scale  ->  scale * (sum of x * code - zero * sum of x)
#pragma once

#include "schedules/lowering/Scope.h"

namespace onnxc::schedules {

/// Adds this round's terms to `totals`, given the other factor. False, with nothing changed, unless
/// the dot is of that form and each vector is whole words of codes.
bool accumulateNibbles(Scope &scope, kernel::DotOp dot, const Tile &factors, Tile &totals);

} // namespace onnxc::schedules
