// A tile.program beside its kernel: what tilings, prices and the lowering ask about it.
#pragma once

#include "schedules/tiles/Instructions.h"
#include "schedules/tiles/TileBuilder.h"

namespace onnxc::schedules {

struct TileLoad {
  mlir::Value tile;
  tile::TileType type;
  tile::View view;
  mlir::Value value;
  /// Null if nothing is copied.
  kernel::LoadOp source;
  /// Of an appended view.
  sym::Expr copied;
  /// For each term.
  int bits;
  /// The axes of the second dimension that the elements in memory follow.
  AxisSet contiguous;
  /// It may be read before the wait, and all the blocks along the rows share it.
  bool isEarly;

  bool hasRows() const { return type.has(Dimension::Rows); }
  bool isResident() const { return !type.has(Dimension::Terms); }
};

struct TileProgram {
  /// A step along `tap` does to the left factor what `shift` steps along its last axis do.
  struct Window {
    unsigned tap;
    int64_t taps, shift;

    int64_t halo() const { return (taps - 1) * std::abs(shift); }
    /// The tap that reads the earliest rows.
    int64_t firstTap() const { return shift > 0 ? 0 : taps - 1; }
  };

  /// Null, with the schedule failed, if `op` is null or the pipelines cannot run it.
  static std::shared_ptr<const TileProgram> analyze(Schedule &s,
                                                    mlir::OwningOpRef<tile::ProgramOp> op);

  mlir::OwningOpRef<tile::ProgramOp> op;
  tile::PipelineOp pipeline;
  tile::StoreOp store;
  Instruction instruction;
  Dimensions dimensions;
  AxisSet batch;
  std::optional<Band> band;
  /// The band's subscripts. A block reads them before it knows its steps.
  llvm::SmallVector<mlir::Value> pinned;
  llvm::SmallVector<TileLoad, 3> loads;
  /// The kernel's values that the stored tiles have.
  llvm::SmallVector<mlir::Value> results;
  /// The kernel's stores of those; and its others, such as a cache's copy, for blocks of their own.
  llvm::SmallVector<kernel::StoreOp> epilogue, sideStores;
  /// Null without one.
  tile::SquaresOp squares;

  /// It only adds up contractions of what it loads, so its factors may trade places.
  bool isProduct = true;
  /// A factor is widened in registers, and so must be the instructions' first.
  bool widens = false;
  /// The last contraction, if it may run a step late, beside the work that leads to its factor.
  tile::ContractOp tail;
  /// Along the last axis of the rows, for the ring.
  std::optional<Window> window;

  const TileLoad &loadOf(mlir::Value tile) const;
  bool hasSoftmax() const { return static_cast<bool>(tile::StoreOp(store).getSoftmax()); }
  /// Of the instructions' factors.
  int elementBytes() const;
};

} // namespace onnxc::schedules
