// What all parts of a tile program's lowering write with: calls of the device headers.
#pragma once

#include "schedules/lowering/Evaluator.h"
#include "schedules/tiles/Layout.h"

namespace onnxc::schedules {

using Values = KernelBuilder::Values;

struct DeviceFunction {
  std::string_view header;
  /// With its template arguments.
  std::string name;
};

/// One of a call's last arguments.
struct Lambda {
  llvm::SmallVector<mlir::Type> parameters;
  std::function<Values(mlir::ValueRange)> body;
};

class Emitter {
public:
  Emitter(KernelBuilder &b, const Layout &layout);

  Values call(const DeviceFunction &function, mlir::ValueRange inputs = {},
              llvm::ArrayRef<Lambda> lambdas = {}, mlir::TypeRange results = {}) const;
  /// The same for a function that gives an object.
  mlir::Value make(const DeviceFunction &function, mlir::ValueRange inputs = {},
                   llvm::ArrayRef<Lambda> lambdas = {}) const;
  /// Of that many i32, and without a result.
  Lambda procedure(unsigned parameters, std::function<void(mlir::ValueRange)> body) const;
  void when(const sym::Cond &condition, llvm::function_ref<void()> body) const;

  /// An i32, as the headers take their numbers.
  mlir::Value number(const sym::Expr &expr) const;
  mlir::Value plus(mlir::Value address, const sym::Expr &bytes) const;
  /// As a name of its own, a position below `count` has a range that the analyzer need not derive.
  sym::Expr named(const sym::Expr &position, const sym::Expr &count) const;
  sym::Expr lane() const;

  /// Starts those loads behind `roots` that the bound axes allow, and that fit in `room` bytes for
  /// each thread. It looks behind no reduction. Returns the room that is left.
  int64_t loadAhead(Evaluator &values, mlir::ValueRange roots, int64_t room,
                    bool onlyWeights = false) const;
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

  KernelBuilder &b;
  const kernel::Axes &axes;
  const Layout &layout;
  const TileProgram &program;
  const Tiling &tiling;
  const Coverage &coverage;
  const mlir::Type i32, f32, object, sumType;
};

/// As the device headers name it.
std::string_view spellElement(mlir::Type element);

/// Puts the axes at point `run * width + lane` of all theirs. No division depends on the lane if
/// the width divides the last extent. Returns whether there is such a point.
sym::Cond bindRun(Evaluator &values, AxisSet axes, const sym::Expr &run, int64_t width,
                  const sym::Expr &lane, const sym::Cond &valid = {});
/// Likewise for one point, with the last axis `extra` longer than it is.
sym::Cond bindPoint(Evaluator &values, AxisSet axes, const sym::Expr &point,
                    const sym::Cond &valid = {}, int64_t extra = 0);

} // namespace onnxc::schedules
