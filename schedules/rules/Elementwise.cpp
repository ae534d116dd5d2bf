// Kernels without inner axes: a thread takes a few vectors of neighbouring results.
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"

namespace onnxc::schedules {

/// With fewer threads than this on a multiprocessor, a thread's own work decides the time.
static constexpr int64_t kFewThreads = 128;
/// With more, they do not all start at once.
static constexpr int64_t kManyThreads = 4096;

Decision scheduleElementwise(Schedule &s) {
  if (!s.kernel().innerGroups().empty())
    return decline("the kernel has inner axes");
  if (s.axes().parallel().empty())
    return decline("the kernel has no axis");

  unsigned last = s.axes().parallel().members().back();
  Loop points = s.fuse(Schedule::loopsOf(s.axes().parallel()), "points");
  int64_t perMultiprocessor = s.typical(points) / s.target().multiprocessors;
  int64_t most = fullPack(s, last);
  if (s.extent(points).constant())
    most = powerOfTwoWithin(perMultiprocessor / kFewThreads, std::min<int64_t>(most, 2), most);
  // A vector that crosses rows still serves the operands that are contiguous across them.
  int64_t width = packWidth(s, s.extent(Loop(last)), most);
  if (4 * width <= most)
    width = packWidth(s, s.extent(points), most);

  Loop packs = splitOffVector(s, points, width);
  int64_t steps = perMultiprocessor / width < kManyThreads ? 1 : width == most && width > 1 ? 2 : 4;
  auto [chunk, thread] =
      s.split(packs, threadsPerBlockFor(s, s.typical(packs)), Tail::Guard, "chunk", "thread");
  s.bind(splitOffUnrolled(s, chunk, s.choose(steps, {1, 2, 4}), "step"), LaunchUnit::BlockX);
  s.bind(thread, LaunchUnit::ThreadX);
  return accept();
}

} // namespace onnxc::schedules
