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
