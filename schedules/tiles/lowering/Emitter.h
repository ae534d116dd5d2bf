// What all parts of a tile program's lowering write with.
#pragma once

#include "schedules/lowering/DeviceCalls.h"
#include "schedules/tiles/Layout.h"

namespace onnxc::schedules {

class Emitter : public DeviceCalls {
public:
  Emitter(KernelBuilder &b, const Layout &layout);

  /// How many neighbouring columns a thread should finish, up to 8. Where rows are not aligned for
  /// so many, a warp's narrower stores still lie side by side.
  int64_t alignedRun() const;
  /// Whether the results lie in memory along the rows, as a convolution's do in NCHW. A warp should
  /// then finish many rows at once.
  bool storesAlongRows() const;
  /// Those of the epilogue.
  Values storedValues() const;
  /// Does the epilogue's stores, once the program's results are set.
  void finish(Evaluator &values, const sym::Cond &guard = {}) const;

  const Layout &layout;
  const TileProgram &program;
  const Tiling &tiling;
  const Coverage &coverage;
  const mlir::Type sumType;
};

} // namespace onnxc::schedules
