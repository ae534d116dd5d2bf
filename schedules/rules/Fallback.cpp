// A thread for each point of the parallel axes, which walks the inner ones alone.
#include "schedules/routines/Routines.h"
#include "schedules/rules/Rules.h"

namespace onnxc::schedules {

Decision scheduleFallback(Schedule &s) {
  constexpr int64_t kThreads = 128;
  if (routineOf(s.kernel().def()))
    return scheduleRoutine(s);
  Loop points = s.fuse(Schedule::loopsOf(s.axes().parallel()), "points");
  auto [block, thread] = s.split(points, kThreads, Tail::Guard, "block", "thread");
  s.bind(block, LaunchUnit::BlockX).bind(thread, LaunchUnit::ThreadX);
  return accept();
}

} // namespace onnxc::schedules
