// Decides whether a library may run a call.
#pragma once

#include "ir/library/LibraryOps.h"
#include "ir/target/Target.h"

#include "llvm/Support/Error.h"

#include <functional>

namespace onnxc {

/// Why not, or nothing.
using Refusal = std::optional<std::string>;

/// All that a validator or guard may read besides the op itself.
struct Declared {
  const Target &target;
  const sym::Analyzer &facts;
};

template <typename Subject>
using Check = std::function<Refusal(Subject, const Declared &)>;

/// A call is valid when its op's validator and all guards on what it computes accept it. An op
/// that was not registered is refused.
class LibraryRules {
public:
  /// The ops of the library dialect, with the limits of cuDNN and cuBLASLt.
  static LibraryRules standard();

  template <typename Op>
  void registerOp(Refusal (&validator)(Op, const Declared &)) {
    // NOLINTNEXTLINE(misc-redundant-expression): the check misses that the traits differ.
    static_assert(Op::template hasTrait<library::Convolution::Trait>() ||
                      Op::template hasTrait<library::Matmul::Trait>() ||
                      Op::template hasTrait<library::Attention::Trait>(),
                  "a library op must say what it computes, or guards would miss it");
    validators[Op::getOperationName()] = checkIf<Op>(validator);
  }

  /// Each holds for every op with that interface, whatever is fused into it.
  void guardConvolutions(Check<library::Convolution> guard);
  void guardMatmuls(Check<library::Matmul> guard);
  void guardAttention(Check<library::Attention> guard);

  /// Adds the guard for one value of `--disable`, such as "cudnn.conv:rank=3,sm=75". The error is a
  /// whole message about wrong usage.
  llvm::Error disable(llvm::StringRef value);

  /// The first refusal.
  Refusal check(library::LibraryCall call, const Declared &declared) const;

private:
  template <typename Subject>
  static Check<mlir::Operation *> checkIf(Check<Subject> check) {
    return [check = std::move(check)](mlir::Operation *op, const Declared &declared) {
      auto subject = mlir::dyn_cast<Subject>(op);
      return subject ? check(subject, declared) : std::nullopt;
    };
  }

  std::map<llvm::StringRef, Check<mlir::Operation *>> validators;
  std::vector<Check<mlir::Operation *>> guards;
};

} // namespace onnxc
