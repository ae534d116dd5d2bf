// Reductions across memory, as in a global pool over channels-last pixels. A thread takes a vector
// of neighbouring results, and a share of the rows.
#include "schedules/rules/Reducing.h"
#include "schedules/rules/Rules.h"

namespace onnxc::schedules {

Decision scheduleColumnReduction(Schedule &s) {
  std::optional<Stream> stream = Stream::of(s);
  if (!stream)
    return decline("nothing is read along an inner axis");
  if (!stream->runsAcrossResults(s))
    return decline("the input is not contiguous along a parallel axis");
  reduceDownColumns(s, *stream, s.axes().parallel(), Splitting::Never);
  return accept();
}

} // namespace onnxc::schedules
