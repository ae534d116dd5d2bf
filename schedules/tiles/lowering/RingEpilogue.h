// The work after the ring's steps. The block's sums pass through shared memory, where the parts
// that warps and blocks have of them meet; and each thread then takes runs of columns.
#pragma once

#include "schedules/tiles/lowering/Steps.h"

namespace onnxc::schedules {

class RingEpilogue {
public:
  RingEpilogue(const Emitter &e, const Place &place);

  /// These come first, then before the wait, and after it. They start what will be needed later.
  void open() const;
  void loadWeights();
  void loadOthers();

  /// `steps` are those of the whole cluster.
  void finish(const Finished &finished, const Warp &warp, const sym::Expr &steps);

private:
  std::string spellResults() const;
  sym::Cond bindRows(Evaluator &values, const sym::Expr &pass) const;
  void finishPasses(Evaluator &values, const sym::Expr &done, const sym::Cond &isOwn) const;
  void mergeSoftmax(const Finished &finished, const sym::Expr &steps) const;

  const Emitter &e;
  const Place &place;
  /// In each pass, a thread takes a run of columns of one row.
  Evaluator output;
  Dim lane = {}, pass = {};
  sym::Expr ownRun, ownRow;
  sym::Cond ownsRows;
  int64_t rowsPerPass = 0, passes = 0, room = 0;
};

} // namespace onnxc::schedules
