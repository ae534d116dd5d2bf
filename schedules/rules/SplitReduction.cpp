// Too few rows or columns to fill the GPU, each of them long. Several blocks take a part of each,
// and the last to finish combines the parts.
#include "schedules/rules/Reducing.h"
#include "schedules/rules/Rules.h"

namespace onnxc::schedules {

Decision scheduleSplitReduction(Schedule &s) {
  std::optional<Stream> stream = Stream::of(s);
  if (!stream)
    return decline("nothing is read along an inner axis");
  if (std::optional<std::string> obstacle = s.obstacleToBlocks(stream->group))
    return decline("{}", *obstacle);
  bool isSplit = stream->runsAcrossResults(s)
                     ? reduceDownColumns(s, *stream, s.axes().parallel(), Splitting::IfFaster)
                     : reduceAlongRows(s, *stream, Splitting::IfFaster);
  return isSplit ? accept() : decline("the reductions are short or many enough for one block each");
}

} // namespace onnxc::schedules
