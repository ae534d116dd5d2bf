// Tiles move in packs of 16 bytes.
#pragma once

#include "schedules/Schedule.h"

namespace onnxc::schedules {

constexpr int kPackBytes = 16;

/// Whether the load reads whole, aligned packs along the last of `axes`. It may cost a guard.
/// Its subscripts must be the same throughout a pack.
bool loadsPacks(Schedule &s, kernel::LoadOp load, AxisSet axes);

/// Those that a store's offset depends on, be it through subscripts.
AxisSet axesOfPosition(const kernel::Axes &axes, kernel::StoreOp store);

/// How much the formula grows with a step along the axis.
sym::Expr slopeOf(const sym::Expr &formula, const sym::Expr &axis);

} // namespace onnxc::schedules
