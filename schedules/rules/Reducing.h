// The two ways to lay threads over a reduction, which the GEMV and reduction rules share.
#pragma once

#include "schedules/Schedule.h"

namespace onnxc::schedules {

/// The load that brings in most of what a kernel's inner loops read.
struct Stream {
  static std::optional<Stream> of(const Schedule &s);

  MemoryAccess load;
  /// The group of inner axes that it mainly runs over.
  AxisSet group;
  /// Empty if it has no stride of 1.
  std::optional<unsigned> contiguousAxis;

  /// Neighbours in memory belong to different results.
  bool runsAcrossResults(const Schedule &s) const;
};

/// Fuses a group of inner axes, vectorizes it where memory allows, and returns the loop over the
/// vectors.
Loop packGroup(Schedule &s, AxisSet group);

/// How threads share an inner loop.
struct Team {
  int64_t threads;
  LaunchUnit unit;
  /// If a thread has no more rounds than this, they are all unrolled.
  int64_t maxSteps;
  /// Otherwise this many are, inside a serial loop.
  int64_t stepsInFlight = 4;
};
void shareAmong(Schedule &s, Loop loop, const Team &team);
/// Gives the team the groups other than `group` too, wherever that is legal.
void shareOtherGroups(Schedule &s, AxisSet group, const Team &team);

/// Threads for a row of `packs` vectors at about `steps` each: part of a warp, or whole warps.
int64_t threadsAlongRow(int64_t packs, int64_t steps);

/// Whether blocks may split the reduction among them.
enum class Splitting { Never, IfFaster };

/// thread.x runs along the inner axes, and thread.y across `rows`. Returns whether blocks split
/// them.
bool reduceAlongRows(Schedule &s, const Stream &stream, Splitting splitting);
/// thread.x runs across the results of `parallel`, and thread.y along the inner axes. Returns
/// whether blocks split those.
bool reduceDownColumns(Schedule &s, const Stream &stream, AxisSet parallel, Splitting splitting);

} // namespace onnxc::schedules
