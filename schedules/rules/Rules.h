// The standard rules. Each file says what its rule takes.
#pragma once

#include "schedules/Rule.h"

namespace onnxc::schedules {

Decision scheduleNestedGemv(Schedule &s);
Decision scheduleTensorGemv(Schedule &s);
Decision scheduleGemv(Schedule &s);
Decision scheduleLowBatchGemv(Schedule &s);
Decision scheduleTensorMatmul(Schedule &s);
Decision scheduleTensorAttention(Schedule &s);
Decision scheduleContraction(Schedule &s);
Decision scheduleAttention(Schedule &s);
Decision scheduleWindow(Schedule &s);
Decision scheduleSplitReduction(Schedule &s);
Decision scheduleRowReduction(Schedule &s);
Decision scheduleColumnReduction(Schedule &s);
Decision scheduleTranspose(Schedule &s);
Decision scheduleElementwise(Schedule &s);
/// Accepts every kernel.
Decision scheduleFallback(Schedule &s);

/// Whether the kernel is one for `scheduleWindow`.
bool readsWindows(const Schedule &s);
/// It follows from the kernel and the directives, so a rule's schedule keeps it in a file.
Pattern patternOf(const Schedule &schedule);

} // namespace onnxc::schedules
