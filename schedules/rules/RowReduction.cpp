// Reductions along memory, as in softmax and the norms. A team of threads takes each row, and keeps
// it in registers from one reduction to the next if it fits.
#include "schedules/rules/Reducing.h"
#include "schedules/rules/Rules.h"

namespace onnxc::schedules {

Decision scheduleRowReduction(Schedule &s) {
  std::optional<Stream> stream = Stream::of(s);
  if (!stream)
    return decline("nothing is read along an inner axis");
  if (stream->runsAcrossResults(s))
    return decline("the input is contiguous along the parallel axis {}",
                   s[Loop(*stream->contiguousAxis)].name);
  reduceAlongRows(s, *stream, Splitting::Never);
  return accept();
}

} // namespace onnxc::schedules
