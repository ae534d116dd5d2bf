// What the tensor-core templates have in common: operands that move in packs of 16 bytes.
#pragma once

#include "schedules/lowering/Evaluator.h"

namespace onnxc::schedules {

constexpr int64_t kPackBytes = 16;

/// "f16", "bf16" or "tf32", as the templates name them.
std::string_view templateTypeOf(Factors factors);
/// Fails the schedule unless the target's tensor cores take such factors.
bool requireTensorCores(Schedule &s, Factors factors);

/// Whether the load reads tensor-core factors in whole, aligned packs along the last of `axes`.
/// It may cost a guard.
bool loadsPacks(Schedule &s, kernel::LoadOp load, Factors factors, AxisSet axes);
bool readsOnlyWeights(const Kernel &kernel, mlir::Value value);

/// Puts the axes at point `run * width + lane` of all theirs. No division depends on the lane if
/// the width divides the last extent. Returns whether there is such a point.
sym::Cond bindRun(Evaluator &values, AxisSet axes, const sym::Expr &run, int64_t width,
                  const sym::Expr &lane, const sym::Cond &valid = {});
/// Likewise for one point, with the last axis `extra` longer than it is.
sym::Cond bindPoint(Evaluator &values, AxisSet axes, const sym::Expr &point,
                    const sym::Cond &valid = {}, int64_t extra = 0);

/// How much the formula grows with a step along the axis.
sym::Expr slopeOf(const sym::Expr &formula, const sym::Expr &axis);
/// An i32, as the templates take their numbers.
mlir::Value templateNumber(KernelBuilder &b, const sym::Expr &expr);
/// As a name of its own, a position below `count` has a range that the analyzer need not derive.
sym::Expr namePosition(KernelBuilder &b, const sym::Expr &position, const sym::Expr &count);

KernelBuilder::Values storedValues(const Kernel &kernel);
/// Starts those loads of the work after `dot` that the bound axes allow, and that fit in `room`
/// bytes for each thread. Returns the room that is left.
int64_t loadAhead(const Kernel &kernel, kernel::DotOp dot, Evaluator &values, int64_t room,
                  bool onlyWeights = false);

/// One of an intrinsic's lambdas.
struct Lambda {
  llvm::SmallVector<mlir::Type> parameters;
  std::function<KernelBuilder::Values(mlir::ValueRange)> body;
};

KernelBuilder::Values callTemplate(KernelBuilder &b, llvm::StringRef header,
                                   const std::string &callee, mlir::ValueRange inputs,
                                   mlir::TypeRange results = {},
                                   llvm::ArrayRef<Lambda> lambdas = {});

/// The words after a template's name, each `name=number`.
struct Parameter {
  std::string_view name;
  int *value;
};
/// Each must be given. Fails the schedule otherwise.
bool parseParameters(Schedule &s, llvm::ArrayRef<std::string> words,
                     llvm::ArrayRef<Parameter> parameters);
std::string printParameters(llvm::ArrayRef<Parameter> parameters);

} // namespace onnxc::schedules
