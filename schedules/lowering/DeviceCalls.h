// Writes a kernel that is not a loop nest, around calls of the device headers.
#pragma once

#include "schedules/lowering/Evaluator.h"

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

class DeviceCalls {
public:
  explicit DeviceCalls(KernelBuilder &b);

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

  KernelBuilder &b;
  const kernel::Axes &axes;
  const mlir::Type i32, f32, object;
};

/// As the device headers name it.
std::string_view spellElement(mlir::Type element);
/// f16 for a weight's scale that is loaded as one, and so needs no rounding. Else f32.
std::string_view spellScale(mlir::Value scale);

/// Puts the axes at point `run * width + lane` of all theirs. No division depends on the lane if
/// the width divides the last extent. Returns whether there is such a point.
sym::Cond bindRun(Evaluator &values, AxisSet axes, const sym::Expr &run, int64_t width,
                  const sym::Expr &lane, const sym::Cond &valid = {});
/// Likewise for one point, with the last axis `extra` longer than it is.
sym::Cond bindPoint(Evaluator &values, AxisSet axes, const sym::Expr &point,
                    const sym::Cond &valid = {}, int64_t extra = 0);

} // namespace onnxc::schedules
