// The work after a consumer's steps. Each warp finishes its own sums, a chunk at a time.
#pragma once

#include "schedules/tiles/lowering/Steps.h"

namespace onnxc::schedules {

class TmaEpilogue {
public:
  /// It starts the loads that it can. So it comes before the steps.
  TmaEpilogue(const Emitter &e, const Place &place, const Warp &warp);

  void finish(const Finished &finished, mlir::Value consumer);

private:
  /// A slab, and a chunk of the block's own share of the second dimension.
  struct Piece {
    int64_t slab, chunk;
  };

  Piece pieceAt(int64_t number) const;
  sym::Expr ownStart() const;
  /// Its first row and column in the tile.
  std::pair<sym::Expr, sym::Expr> cornerOf(const Piece &piece) const;
  void prefetch() const;
  /// Starts the next piece's loads, and gives the bytes that a thread then holds for it.
  int64_t startPiece();
  void addParts(const Finished &finished, mlir::Value consumer) const;
  /// Passes a piece's sums through shared memory, into the order in which they are stored.
  llvm::SmallVector<Tile, 2> exchange(const Finished &finished, int64_t number) const;
  Tile sumsOf(size_t tile) const;

  const Emitter &e;
  const Place &place;
  const Warp &warp;
  std::string chunks;
  int64_t chunksOfSlab, pieces, room;
  /// In each pass over a chunk, a lane takes a run of columns of one row.
  Dim inRun = {}, pass = {};
  sym::Expr ownRun, ownRow;
  /// Its blocks are too few to hide each other's latency.
  bool isAlone;
  Evaluator inColumns;
  /// For each piece whose loads have started.
  std::vector<Evaluator> started;
};

} // namespace onnxc::schedules
