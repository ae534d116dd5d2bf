// Writes the calls of Moments.cuh, for a program that has a tile.moments.
#pragma once

#include "schedules/tiles/lowering/Emitter.h"

namespace onnxc::schedules {

constexpr std::string_view kMomentsHeader = "Moments.cuh";

/// Its MomentShape.
std::string spellMoments(const Emitter &e);

/// Gives the epilogue the moments of its rows, once they are shared. It reads each row only once.
class MomentReader {
public:
  explicit MomentReader(const Emitter &e) : e(e) {}

  /// `row` is one of the tile's, and may use `pass`. Does nothing for a program without moments.
  void provide(Evaluator &values, const sym::Expr &row, const Dim &pass);

private:
  const Emitter &e;
  llvm::SmallVector<std::pair<sym::Expr, Values>> known;
};

} // namespace onnxc::schedules
