// Writes the functions with which all threads fill a tile program's tiles.
#pragma once

#include "schedules/tiles/lowering/NewRow.h"

namespace onnxc::schedules {

class RingLoads {
public:
  /// `steps` are the block's own.
  RingLoads(const Emitter &e, const Place &place, const Place::Steps &steps);

  /// Ring.cuh's `Fills`, for the loads of the steps.
  mlir::Value fills() const;
  /// Whether the early loads of the steps, or else the others, are all copies.
  bool onlyCopies(bool early) const;

  /// The same three phases for the resident tiles.
  void startResident() const;
  void appendResident() const;
  void prepareResident() const;

private:
  /// A load's tile in one step.
  struct Tile {
    const TileLoad &load;
    const Slot &slot;
    mlir::Value address;
    sym::Expr step;
  };
  /// In a paged cache the new row is the last that is seen, unless the table is unusual. So that
  /// row is never copied, but computed as it is.
  struct LastRow {
    sym::Expr position;
    /// A `tile::Flag`, for a warp that has left another row out, since it has the new one's slot.
    mlir::Value hasOthers;
  };
  using Visit = llvm::function_ref<void(const Tile &)>;

  void forEachResident(Visit visit) const;
  void forEachOfStep(mlir::Value stage, mlir::Value step, Visit visit) const;
  std::string spellFill(const Tile &tile) const;
  void forEachPack(const Tile &tile, llvm::function_ref<void(mlir::ValueRange)> visit) const;

  /// Puts the axes at `run * width + lane` of a row of the tile. Returns whether that exists.
  sym::Cond bind(Evaluator &values, const Tile &tile, const sym::Expr &row, const sym::Expr &run,
                 int64_t width, const sym::Expr &lane) const;
  /// The same for the arguments of `forEachPack`'s function.
  sym::Cond bindPack(Evaluator &values, const Tile &tile, mlir::ValueRange pack,
                     const sym::Expr &lane) const;
  sym::Expr firstRowOf(const Tile &tile) const;

  void start(const Tile &tile, mlir::Value action) const;
  sym::Cond isLeftToAppend(const Tile &tile, Evaluator &values, const sym::Cond &exists) const;
  void copyIndexed(const Tile &tile, mlir::Value action, mlir::Value index) const;
  void copyPack(const Tile &tile, mlir::Value action, mlir::ValueRange pack) const;
  void computePack(const Tile &tile, mlir::ValueRange pack) const;
  void appendPack(const Tile &tile, const NewRow &fresh, mlir::ValueRange pack) const;
  void append(const Tile &tile) const;
  void prepare(const Tile &tile) const;

  const Emitter &e;
  const Place &place;
  const Place::Steps &steps;
  std::map<const TileLoad *, LastRow> lastRows;
};

/// The elements of a row that a thread takes at once, such that few rows still spread over many.
int64_t runOfFewRows(const Emitter &e);

} // namespace onnxc::schedules
