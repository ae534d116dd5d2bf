// Writes the calls for one op of a tile.pipeline each. When they run is Steps.cpp's business.
#pragma once

#include "schedules/tiles/lowering/Place.h"

namespace onnxc::schedules {

class Operations {
public:
  Operations(const Emitter &e, const Place &place, const Warp &warp);

  /// The device object of a tile in registers, or of a softmax. Ops that update one share it.
  mlir::Value objectOf(mlir::Value tile) const { return objects.lookup(storageOf(tile)); }
  /// Gives the tile a new object: of zeros if a tile.zeros defines it.
  void declare(mlir::Value tile);

  /// Starts the loads that the step's ops need besides its tiles. `step` counts from the first
  /// term.
  void loadAhead(const sym::Expr &step);
  /// The addresses of the left and right tiles, and which of their taps to read.
  void setStage(mlir::ValueRange addresses, int tap);

  void contract(tile::ContractOp op);
  void widen(tile::WidenOp op);
  void squares(tile::SquaresOp op);
  /// After the last step, if the program has any.
  void shareSquares();
  void map(tile::MapOp op);
  void softmax(tile::SoftmaxOp op, const sym::Expr &step, bool isFirst);
  void rescale(tile::RescaleOp op);
  void convert(tile::ConvertOp op);

  mlir::Value rateOf(tile::SoftmaxOp op) const;

private:
  mlir::Value storageOf(mlir::Value tile) const;
  /// A warp's share of a dimension other than the instructions' first.
  int shareOf(Dimension dimension) const;
  int runOfTerms() const;
  std::string spellType(mlir::Value tile) const;
  mlir::Value operandOf(mlir::Value tile);
  void findBand();
  void loadScales(tile::WidenOp op, const sym::Expr &step);
  void loadForMap(tile::MapOp op, const sym::Expr &step);

  const Emitter &e;
  const Place &place;
  const Warp &warp;
  llvm::DenseMap<mlir::Value, mlir::Value> objects;
  /// With one of the lane's positions of the first dimension bound: by slab, and then by half.
  llvm::SmallVector<Evaluator, 0> lines;
  /// By op, likewise, and with the step's terms bound.
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<Evaluator, 0>> prepared;
  /// A lane's terms in a step, as runs and positions in a run; and a step's instructions.
  Dims laneTerms;
  Dim instruction = {};
  mlir::Value band;
  Values stage;
  int tap = 0;
};

} // namespace onnxc::schedules
