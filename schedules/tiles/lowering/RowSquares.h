// Writes the calls of RowSquares.cuh, for a program that has a tile.squares.
#pragma once

#include "schedules/tiles/lowering/Emitter.h"

namespace onnxc::schedules {

constexpr std::string_view kSquaresHeader = "RowSquares.cuh";

/// Its SquaresShape.
std::string spellSquares(const Emitter &e);

/// Gives the epilogue the squares of its rows, once they are shared. It reads each row only once.
class SquaresReader {
public:
  explicit SquaresReader(const Emitter &e) : e(e) {}

  /// `row` is one of the tile's, and may use `pass`. Does nothing for a program without squares.
  void provide(Evaluator &values, const sym::Expr &row, const Dim &pass);

private:
  const Emitter &e;
  llvm::SmallVector<std::pair<sym::Expr, mlir::Value>> known;
};

} // namespace onnxc::schedules
