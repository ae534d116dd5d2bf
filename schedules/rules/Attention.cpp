// Attention without tensor cores. A team of threads takes a query, each thread a share of the keys,
// so a score is computed once for many of the value's features.
#include "schedules/rules/Reducing.h"
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"

using namespace mlir;

namespace onnxc::schedules {

Decision scheduleAttention(Schedule &s) {
  constexpr int64_t kMaxFeatures = 32, kBlock = 128, kEnoughThreads = 512, kMaxDotSteps = 16;
  auto found = llvm::find_if(s.kernel().reductions(), llvm::IsaPred<kernel::AttendOp>);
  if (found == s.kernel().reductions().end())
    return decline("the kernel has no kernel.attend");
  auto attend = cast<kernel::AttendOp>(*found);
  AxisSet keys = s.axes().loopedBy(attend);
  AxisSet features =
      (s.axes().of(attend.getValue()) - s.axes().of(attend.getScore())) & s.axes().parallel();
  if (keys.empty() || features.empty())
    return decline("no score serves several results");

  Loops points = Schedule::loopsOf(s.axes().parallel());
  unsigned feature = features.members().back();
  int64_t width = packWidth(s, s.axes().extent(feature), fullPack(s, feature));
  points[feature] = splitOffVector(s, points[feature], width);
  int64_t packs = std::min(s.typical(points[feature]), kMaxFeatures / width);
  points[feature] = splitOffUnrolled(s, points[feature], packs, "feature");
  Loop queries = s.fuse(points, "query");

  Loop key = s.fuse(Schedule::loopsOf(keys), "key");
  int64_t wanted = s.target().multiprocessors * kEnoughThreads / s.typical(queries);
  int64_t threads = powerOfTwoWithin(std::min(wanted, s.typical(key)), 1, kBlock);
  shareAmong(s, key, {threads, LaunchUnit::ThreadX, /*maxSteps=*/1, /*stepsInFlight=*/1});
  for (AxisSet group : s.kernel().innerGroups())
    if (!group.intersects(keys))
      attempt(s, [&](Schedule &trial) {
        shareAmong(trial, packGroup(trial, group), {1, LaunchUnit::ThreadX, kMaxDotSteps, 2});
      });
  spreadOverGrid(s, queries, kBlock / threads,
                 threads == 1 ? LaunchUnit::ThreadX : LaunchUnit::ThreadY);
  return accept();
}

} // namespace onnxc::schedules
