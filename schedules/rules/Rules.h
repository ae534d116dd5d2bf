// The standard rules. Each file says what its rule takes.
#pragma once

#include "schedules/Rule.h"

namespace onnxc::schedules {

Decision scheduleElementwise(Schedule &s);
/// Accepts every kernel.
Decision scheduleFallback(Schedule &s);

} // namespace onnxc::schedules
