// Lowers the ops inside a tile.pipeline, for either of the pipelines that may bring their tiles.
#pragma once

#include "schedules/tiles/lowering/Place.h"

namespace onnxc::schedules {

/// What a pipeline does around the steps. `stillRead` says that the instructions of a step go on
/// during the next one.
class Stages {
public:
  virtual ~Stages() = default;

  virtual void begin() {}
  /// Waits for a step's tiles, and gives the addresses of its left and its right ones.
  virtual Values acquire(const sym::Expr &step) = 0;
  /// Once in each step, before the first thing that it waits for.
  virtual void issued(const sym::Expr &step, bool stillRead) = 0;
  virtual void release(const sym::Expr &step, bool stillRead) {}
  /// When the resident tiles have had their last reader.
  virtual void passTurn() {}
  /// When all instructions have ended.
  virtual void end(bool stillRead) {}
};

/// Device objects.
struct Finished {
  Values sums;
  /// Null without one. Its weights are powers of two of `rate` times the scores.
  mlir::Value softmax, rate;
};

/// On the ring, a step takes all the taps of a window. With the copy engine it takes one, and there
/// is at least one step.
Finished lowerSteps(const Emitter &e, const Place &place, const Warp &warp, Stages &stages,
                    const Place::Steps &steps);

} // namespace onnxc::schedules
